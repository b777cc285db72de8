const filters = document.getElementById("filters");
const cases = [...document.querySelectorAll(".cases tbody")];

function filter() {
  const words = filters.querySelector("input").value.toLowerCase().split(/\s+/);
  const status = filters.querySelector("select").value;
  for (const each of cases) {
    const text = each.textContent.toLowerCase();
    each.hidden = (status && each.dataset.status !== status) || !words.every((w) => text.includes(w));
  }
  const shown = cases.filter((each) => !each.hidden).length;
  filters.querySelector("output").value = shown < cases.length ? `${shown} of ${cases.length}` : "";
}

if (filters) {
  filters.hidden = false;
  filters.addEventListener("input", filter);
}

let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = [...document.querySelectorAll("details:not([open], [data-long])")];
  for (const each of openedToPrint) each.open = true;
});
addEventListener("afterprint", () => {
  for (const each of openedToPrint) each.open = false;
});

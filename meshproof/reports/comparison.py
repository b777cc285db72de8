"""A comparison of two runs, as the terminal shows it."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from meshproof.analysis.baseline import (
    HEADS,
    SAME_ENVIRONMENT,
    cells,
    change_line,
    comparison_line,
    verdict_of,
)
from meshproof.analysis.compare.setups import ENVIRONMENT
from meshproof.analysis.compare.speeds import SPEED
from meshproof.core.records import Comparison
from meshproof.core.results import Results, Verdict
from meshproof.core.text import counted, one_line
from meshproof.reports.columns import aligned

VERDICT_STYLES = {
    Verdict.PASS: "bold green",
    Verdict.FAIL: "bold red",
    Verdict.INCOMPLETE: "bold yellow",
}

_MOST_CASES = 30
_NUMBERS = [column for column, head in enumerate(HEADS) if head not in ("figure", "unit")]


def lines(compared: Comparison, most: int, rest_in: str) -> Iterator[Text]:
    """Every figure, and then what else changed. Of the cases, only `most` are listed."""
    yield from _table(compared)
    if compared.same_environment:
        yield Text(SAME_ENVIRONMENT)
    in_table = {figure.subject for figure in compared.figures}
    listed = [
        change for change in compared.changes if change.regression or change.subject not in in_table
    ]
    of_cases = 0
    for change in listed:
        of_cases += (of_a_case := change.kind not in (ENVIRONMENT, SPEED))
        if not of_a_case or of_cases <= most:
            label = ("regression: ", "bold red") if change.regression else ("changed: ", "dim")
            yield Text.assemble(label, one_line(change_line(change)))
    if of_cases > most:
        yield Text(f"({counted(of_cases - most, 'more change')} in {rest_in})", "dim")


def conclude(compared: Comparison, later: Results) -> None:
    """All that `meshproof compare` prints."""
    console = Console(soft_wrap=True, highlight=False)
    for line in lines(compared, _MOST_CASES, "--json"):
        console.print(line)
    verdict, said = verdict_of(compared), comparison_line(compared)
    if verdict is Verdict.PASS and later.verdict is not Verdict.PASS:
        said += one_line(f"; but {later.run} itself did not pass: {later.reason}")
    console.print(Text.assemble((verdict.value.upper(), VERDICT_STYLES[verdict]), " ", said))


def _table(compared: Comparison) -> Iterator[Text]:
    if not compared.figures:
        return
    rows = [HEADS, *map(cells, compared.figures)]
    styles = ["dim", *("bold red" * figure.regression for figure in compared.figures)]
    yield from map(Text, aligned(rows, _NUMBERS), styles)
    yield Text()

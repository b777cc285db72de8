"""A terminal on which a case that fails under a fault is good news."""

from pathlib import Path

from rich.text import Text

from meshproof.analysis.selftest import InjectionResult, result_of, split_pair
from meshproof.core.results import Case, CaseKind, Results, Status
from meshproof.core.text import one_line
from meshproof.reports import phrases
from meshproof.reports.terminal import Terminal

_STYLES = {InjectionResult.CAUGHT: "green", InjectionResult.UNREACHED: "yellow"}


class SelftestTerminal(Terminal):
    def __init__(self) -> None:
        super().__init__()
        self._controls: dict[str, Case] = {}

    def show_case(self, case: Case) -> None:
        case_id, fault = split_pair(case.id)
        if not fault:
            self._controls[case_id] = case
            if case.status.is_failure:
                super().show_case(case)
            return
        result = result_of(case, self._controls.get(case_id))
        label = (f"{result.value:<10}", _STYLES.get(result, "bold red"))
        self.console.print(Text.assemble(label, fault, (f" in {one_line(case_id)}", "dim")))

    def conclude(self, results: Results, folder: Path) -> None:
        self.close()
        for case in results.cases:
            if case.kind is CaseKind.FAULT:
                margin = phrases.margin(case)
                heading = Text.assemble((case.name, "bold"), (f"  {margin}".rstrip(), "dim"))
                self.console.print(Text("\n") + heading)
                for line in (
                    *case.notes,
                    *([] if case.status is Status.PASSED else [case.message]),
                ):
                    self.console.print(Text(f"  {one_line(line)}"))
        super().conclude(results, folder)

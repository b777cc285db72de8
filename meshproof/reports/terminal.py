"""Live progress and the verdict. Where the output is no terminal, they are plain lines."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.status import Status as Spinner
from rich.text import Text

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import Finding, Level, findings_of
from meshproof.analysis.live import LiveCases
from meshproof.analysis.record_set import RecordSet
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.records import CaseBegun, Entry, NodeSetup, Plan, RunStarted
from meshproof.core.results import Case, Node, NodeVerdict, Results, Status, Verdict
from meshproof.core.text import counted, one_line, printable
from meshproof.reports import comparison, phrases
from meshproof.store import results_file

_LABELS = {
    Status.PASSED: ("ok", "green"),
    Status.FAILED: ("FAIL", "bold red"),
    Status.ERROR: ("ERROR", "bold red"),
    Status.SKIPPED: ("skip", "yellow"),
    Status.KNOWN: ("known", "yellow"),
}
_NODE_STYLES = {
    NodeVerdict.FAILED: "bold red",
    NodeVerdict.SUSPECT: "bold yellow",
    NodeVerdict.UNTESTED: "yellow",
}
_LEVEL_STYLES = {
    Level.FAULT: "bold red",
    Level.SUSPECT: "bold yellow",
    Level.NO_PART: "bold red",
    Level.UNTESTED: "yellow",
    Level.WARNING: "yellow",
}
_INDENT = " " * 6
_MOST_IN_FULL = 3
_MOST_EVIDENCE_LINES = 14
_MOST_CHANGES = _MOST_NODES = _MOST_FINDINGS = 12


class Terminal:
    def __init__(self, console: Console | None = None, as_json: bool = False) -> None:
        """With `as_json`, standard output holds `results.json` and nothing else."""
        self.console = console or Console(soft_wrap=True, highlight=False, stderr=as_json)
        self._as_json = as_json
        self._spinner: Spinner | None = None
        self._plan: dict[str, int] = {}
        self._live = LiveCases()
        self._last_progress = ""

    def progress(self, text: str) -> None:
        if text != self._last_progress:
            self._last_progress = text
            self._say(text, "dim")

    def warn(self, text: str) -> None:
        self._say(f"warning: {text}", "yellow")

    def spin(self, text: str) -> None:
        """A line that changes in place until `close`, and only on a terminal."""
        if self.console.is_terminal and not self.console.is_dumb_terminal:
            self._spinner = self._spinner or self.console.status("")
            self._spinner.update(Text(one_line(text)))
            self._spinner.start()

    def observe(self, entry: Entry, record_set: RecordSet) -> None:
        record = entry.record
        if isinstance(record, RunStarted):
            self._say(f"run {entry.run}: {counted(record.nodes, 'node')}, {record.launcher}")
            self.spin("starting")
        elif isinstance(record, Plan) and not self._plan and (setup := record_set.any(NodeSetup)):
            self._plan = {case: number for number, case in enumerate(record.cases, 1)}
            ranks = counted(record_set.node_count() * setup.ranks_per_node, f"{setup.device} rank")
            self._say(f"{counted(len(self._plan), 'case')} on {ranks}")
        elif isinstance(record, CaseBegun) and entry.writer == 0:
            self.spin(f"{self._plan.get(record.case, 0)}/{len(self._plan)} {record.case}")
        elif case := self._live.completed_by(entry, record_set):
            self.show_case(case)

    def show_case(self, case: Case) -> None:
        if case.status in _LABELS:
            self.show_line(*_LABELS[case.status], case.id, f"  {case.seconds:.1f} s")
            if case.message:
                self._say(_INDENT + case.message)

    def show_line(self, label: str, style: str, text: str, aside: str = "") -> None:
        head = (label.ljust(len(_INDENT)), style)
        self.console.print(Text.assemble(head, one_line(text), (aside, "dim")))

    def conclude(self, results: Results, folder: Path) -> None:
        self.close()
        found, names = findings_of(results), DeviceNames(results.ranks)
        failures = _worth_explaining(results, found)
        for case in failures[:_MOST_IN_FULL]:
            self._explain(case, results, names)
        self.console.print()
        if results.comparison:
            for line in comparison.lines(results.comparison, _MOST_CHANGES, "report.html"):
                self.console.print(line)
        for waiver in results.waivers:
            self._say(f"waiver: {phrases.waiver_line(waiver, results)}", "yellow")
        self._list_nodes(phrases.unexplained(results, found))
        if failures and not any(each.seen and not each.cases for each in found):
            for problem in results.problems[:1]:
                self._say(f"cut short: {problem}")
        self._say(f"reports are in {folder}", "dim")
        listed, last = phrases.last_lines(results, found)
        if found:
            self.console.print()
        self._list_findings(listed)
        if any(each.level is Level.FAULT for each in listed) and not results.of_fleet:
            last += phrases.bad_nodes(results)
        self._pronounce(results.verdict, last)
        if self._as_json:
            Console().out(results_file.render(results), end="", highlight=False)

    def _list_findings(self, found: Sequence[Finding]) -> None:
        for each in found[:_MOST_FINDINGS]:
            warning = "warning: " * (each.level is Level.WARNING)
            part = (f"{warning}{one_line(each.part)}:", _LEVEL_STYLES[each.level])
            step = (one_line(each.step), "bold")
            self.console.print(Text.assemble(part, f" {each.problem} ", step))
        self._mention_rest(len(found) - _MOST_FINDINGS, "more finding")

    def tell(self, lines: Sequence[str], as_json: str) -> None:
        """What a command has to say that gives no verdict."""
        for line in lines:
            self._say(line)
        if self._as_json:
            Console().out(as_json, end="", highlight=False)

    def close(self) -> None:
        if self._spinner:
            self._spinner.stop()
            self._spinner = None

    def _pronounce(self, verdict: Verdict, line: str) -> None:
        label = (verdict.value.upper(), comparison.VERDICT_STYLES[verdict])
        self.console.print(Text.assemble(label, " ", line))

    def _list_nodes(self, others: Sequence[Node]) -> None:
        if len({node.why for node in others}) < 2:  # the last line gives the one reason
            return
        for node in others[:_MOST_NODES]:
            label = (f"{node.verdict.value:<10}", _NODE_STYLES[node.verdict])
            self.console.print(Text.assemble(label, one_line(f"{node.name}: {node.why}", 300)))
        self._mention_rest(len(others) - _MOST_NODES, "more node")

    def _mention_rest(self, count: int, noun: str) -> None:
        if count > 0:
            self._say(f"({counted(count, noun)} in report.html)", "dim")

    def _explain(self, case: Case, results: Results, names: DeviceNames) -> None:
        lines = case.detail.splitlines()
        if len(lines) > _MOST_EVIDENCE_LINES:
            lines[_MOST_EVIDENCE_LINES:] = ["(the rest is in report.html)"]
        if command := rerun_command(case, results):
            lines.append(f"again: {command}")
        self.console.print()
        self.show_line(*_LABELS[case.status], case.id)
        self._say(textwrap.indent("\n".join([phrases.cause(case, names), *lines]), _INDENT))

    def _say(self, text: str, style: str = "") -> None:
        self.console.print(Text(printable(text), style))


def _worth_explaining(results: Results, found: Sequence[Finding]) -> list[Case]:
    """One case shows a part's fault. Its others, and those that it spread to, add nothing."""
    failures = {case.id: case for case in results.check_cases if case.status.is_failure}
    firsts = [case for each in found for case in each.cases[:1]]
    rest = [case for each in found if each.level is Level.NO_PART for case in each.cases]
    chosen = [failures[case] for case in dict.fromkeys([*firsts, *rest]) if case in failures]
    return chosen or list(failures.values())

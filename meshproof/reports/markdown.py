"""`summary.md`, for a pull request or a CI job's summary."""

import re
from collections.abc import Iterable, Sequence

from meshproof.analysis import units
from meshproof.analysis.baseline import HEADS, SAME_ENVIRONMENT, cells, comparison_line
from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import Finding, Level, findings_of
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.results import Results, Status
from meshproof.core.text import counted, one_line, yes_or_no
from meshproof.reports import phrases, spreads, what_was_tested
from meshproof.store.report_file import Report

# So that all of it fits a comment on GitHub, which takes 65,536 characters.
_MOST_ROWS = 20
_MOST_IN_A_TABLE = 7000
_LONGEST_CELL = 400


def render(results: Results) -> str:
    found, names = findings_of(results), DeviceNames(results.ranks)
    failures = [case for case in results.check_cases if case.status.is_failure]
    others = [c for c in results.check_cases if c.status in (Status.KNOWN, Status.NOT_RUN)]
    cases = ((c.id, c.status.value, phrases.cause(c, names)) for c in (*failures, *others))
    nodes = ((n.name, n.verdict.value, n.why) for n in phrases.unexplained(results, found))
    waivers = ((w.case, w.reason, phrases.waiver_effect(w, results)) for w in results.waivers)
    again = next(filter(None, (rerun_command(case, results) for case in failures)), "")
    parts = [
        f"## meshproof: {results.verdict.value.upper()}",
        _findings([each for each in found if each.level.is_failure]),
        _literal(phrases.verdict_line(results, found), 1400),
        _findings([each for each in found if not each.level.is_failure]),
        _totals(results),
        _table(("node", "verdict", "why"), nodes),
        _table(("case", "status", "why"), cases),
        again and f"To run the first failure again:\n\n    {again}",
        _comparison(results),
        _table(("waiver", "reason", "in this run"), waivers),
        _table(("for each rank", "slowest", "median", "unit"), _speeds(results)),
        _table(("tested",), ((line,) for line in what_was_tested.tested(results))),
        _table(
            ("not tested, and caveats",), ((line,) for line in what_was_tested.untested(results))
        ),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _findings(found: Sequence[Finding]) -> str:
    lines: list[str] = []
    for each in found[:_MOST_ROWS]:
        if sum(map(len, lines)) < _MOST_IN_A_TABLE:
            warning = "Warning: " * (each.level is Level.WARNING)
            lines.append(f"- {warning}{_literal(str(each), 1400)}")
    if rest := len(found) - len(lines):
        lines.append(f"- {rest} more in report.html.")
    return "\n".join(lines)


def _totals(results: Results) -> str:
    parts = {
        f"Run {_literal(results.run)}": results.run,
        f"Nodes: {phrases.node_counts(results)}": results.nodes,
        f"Cases: {phrases.case_counts(results)}": results.check_cases,
        f"Tested for {units.duration(results.seconds_tested)}": results.seconds_tested,
        counted(results.rounds, "round"): results.rounds,
    }
    return " ".join(f"{text}." for text, present in parts.items() if present)


def _comparison(results: Results) -> str:
    if not (compared := results.comparison):
        return ""
    rows = ((c.subject, c.old, c.new, yes_or_no(c.regression)) for c in compared.changes)
    heading = f"Against the baseline: {_literal(comparison_line(compared))}."
    figures = ((*cells(each), yes_or_no(each.regression)) for each in compared.figures)
    parts = [
        heading,
        _table((*HEADS, "regression"), figures),
        f"{SAME_ENVIRONMENT.capitalize()}." * compared.same_environment,
        _table(("changed", "before", "now", "regression"), rows),
    ]
    return "\n\n".join(filter(None, parts))


def _speeds(results: Results) -> Iterable[Sequence[str]]:
    for each in spreads.of(results).values():
        yield each.quantity.title, *map(units.amount, (each.least, each.median)), each.quantity.unit


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    every = list(rows)
    lines = [f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads))]
    for row in every[:_MOST_ROWS]:
        if sum(map(len, lines)) < _MOST_IN_A_TABLE:
            lines.append(f"| {' | '.join(map(_literal, row))} |")
    if rest := len(every) + 2 - len(lines):
        lines += ["", f"{rest} more in report.html."]
    return "\n".join(lines) if every else ""


def _literal(text: str, limit: int = _LONGEST_CELL) -> str:
    """Text that no renderer takes for markup, a link or a table's edge."""
    escaped = re.sub(r"[\\`*_\[\]<>|&!~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text, limit))
    return re.sub(r"^(\d*)([-+.)])(?!\d)", r"\1\\\2", escaped)


REPORT = Report("summary.md", render, signature=rb"## meshproof: ")

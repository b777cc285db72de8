"""What changed between two runs. They need not have had the same nodes."""

from collections.abc import Iterable

from meshproof.analysis import environment
from meshproof.analysis.compare import cases, setups, speeds
from meshproof.core import bands
from meshproof.core.records import Comparison
from meshproof.core.results import NodeVerdict, Results, Status, Verdict
from meshproof.core.text import counted, one_line


def compare(old: Results, new: Results, band: Iterable[str] = ()) -> Comparison:
    """Regressions come first. One can be found even where the rest cannot be compared."""
    obstacle, both_ran = _obstacle(old, new), bool(old.ranks and new.ranks)
    changes = list(setups.changes(old, new)) if both_ran else []
    same_environment = both_ran and not changes
    if old.selftest == new.selftest:
        changes[:0] = cases.changes(old, new, alike=not obstacle)
    judged = not obstacle and not old.selftest
    figures = tuple(speeds.figures(old, new, bands.shares(band), judged))
    if judged:
        changes[:0] = speeds.changes(old, new, figures)
    changes.sort(key=lambda change: (not change.regression, change.kind != cases.STATUS))
    return Comparison(old.run, tuple(changes), one_line(obstacle), figures, same_environment)


def _obstacle(old: Results, new: Results) -> str:
    if old.selftest != new.selftest:
        return "only one of the two is a selftest"
    if old.of_fleet != new.of_fleet:
        return "one was made by `qualify`, and the other by `run`"
    for which, results in (("earlier", old), ("later", new)):
        if why := why_unfinished(results):
            return f"the {which} run {why}"
    if _shape(old) != _shape(new):
        return f"the earlier run had {_shape(old)}, and the later one {_shape(new)}"
    passed = {case.id for case in cases.comparable(old) if case.status is Status.PASSED}
    if unrun := sum(c.status is Status.NOT_RUN and c.id in passed for c in new.cases):
        return f"the later run has no result for {counted(unrun, 'case')} that passed before"
    return ""


def why_unfinished(results: Results) -> str:
    if all(case.status in (Status.NOT_RUN, Status.SKIPPED) for case in cases.comparable(results)):
        return f"has no result for any case ({results.reason})"
    # A fleet is incomplete whenever one node is away. One whose rounds were cut short clears none.
    cleared = any(node.verdict is NodeVerdict.QUALIFIED for node in results.nodes)
    finished = results.of_fleet and cleared and not results.signal
    if results.verdict is Verdict.INCOMPLETE and results.problems and not finished:
        return f"is incomplete ({results.reason})"
    return ""


def _shape(results: Results) -> str:
    """The ids of cases, and the speeds, depend on it."""
    kinds = environment.device_kinds(results)
    if results.of_fleet:
        return f"{kinds} devices"
    return (
        f"{counted(len(results.ranks), f'{kinds} rank')} on {counted(len(results.nodes), 'node')}"
    )

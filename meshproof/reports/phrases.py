"""What several reports say in the same words."""

from collections import Counter
from collections.abc import Sequence

from meshproof.analysis import waivers
from meshproof.analysis.cases import failure_count
from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import Finding, Level
from meshproof.analysis.history.overview import Overview
from meshproof.core.records import Waiver
from meshproof.core.results import Case, Node, NodeVerdict, Results, Status, Verdict
from meshproof.core.text import one_line, some_of

_ROOM_FOR_DETAILS = 600_000  # characters in one report. results.json has them whole
_MOST_NODES = 16


def reason(results: Results, found: Sequence[Finding]) -> str:
    """The verdict's reason, without the cause where a finding gives that."""
    levels = {finding.level for finding in found}
    if results.verdict is not Verdict.FAIL or not any(level.is_failure for level in levels):
        return results.reason
    if results.of_fleet:
        return f"nodes: {node_counts(results)}" if Level.NO_PART in levels else results.reason
    return failure_count(results.cases)


def verdict_line(results: Results, found: Sequence[Finding]) -> str:
    """The reason and the caveats, which follow the verdict on its line."""
    return one_line("; ".join((reason(results, found), *results.caveats)), 1400)


def last_lines(results: Results, found: Sequence[Finding]) -> tuple[list[Finding], str]:
    """The findings to list, and what follows the verdict after them.

    A last line is all that many will see, so a failure's only finding goes there."""
    line, grave = verdict_line(results, found), [f for f in found if f.level.is_failure]
    if results.verdict is Verdict.FAIL and len(grave) == 1:
        return [each for each in found if each is not grave[0]], f"{grave[0]} {line}"
    return list(found), line


def bad_nodes(results: Results) -> str:
    """Such as `; at fault: a, b; suspect: c`, to end a line."""
    text = ""
    for verdict, label in ((NodeVerdict.FAILED, "at fault"), (NodeVerdict.SUSPECT, "suspect")):
        if names := [node.name for node in results.nodes if node.verdict is verdict]:
            text += "; " + one_line(f"{label}: {some_of(names, _MOST_NODES)}")
    return text


def cause(case: Case, names: DeviceNames) -> str:
    """The case's message, and the devices of its culprits."""
    known = names.ranks.keys() & case.culprits
    devices = names.of(*known)
    others = set(case.faulty_nodes) - {names.ranks[rank].node for rank in known}
    where = ", ".join(
        filter(None, [devices * (devices not in case.message), some_of(sorted(others))])
    )
    return one_line(case.message + f" [on {where}]" * bool(where), 1400)


def room_for_detail(results: Results) -> int:
    return max(_ROOM_FOR_DETAILS // max(sum(bool(case.detail) for case in results.cases), 1), 100)


def margin(case: Case) -> str:
    if case.error is None or case.bound is None:
        return ""
    return f"error {case.error:.1e}, limit {case.bound:.1e}"


def unqualified(results: Results) -> list[Node]:
    """The nodes that did not qualify, the worst first. One that was only busy is no trouble."""
    nodes = [n for n in results.nodes if not (n.deferred and n.verdict is NodeVerdict.UNTESTED)]
    nodes.sort(key=lambda node: -node.verdict.gravity)
    return [node for node in nodes if node.verdict is not NodeVerdict.QUALIFIED]


def unexplained(results: Results, found: Sequence[Finding]) -> list[Node]:
    """The nodes that did not qualify, for a reason that neither a finding nor the verdict gives."""
    told = {name for each in found if each.level.is_failure for name in each.nodes}
    if not results.of_fleet or any(each.level is Level.NO_PART for each in found):
        return []
    return [node for node in unqualified(results) if node.why and node.name not in told]


def node_counts(results: Results | Overview) -> str:
    counts = Counter(node.verdict for node in results.nodes)
    return ", ".join(f"{counts[each]} {each.value}" for each in NodeVerdict if counts[each])


def case_counts(results: Results) -> str:
    counts = Counter(case.status for case in results.check_cases)
    return ", ".join(f"{counts[s]} {s.value.replace('_', ' ')}" for s in Status if counts[s])


def waiver_effect(waiver: Waiver, results: Results) -> str:
    if waivers.has_expired(waiver, results.started[:10]):
        return f"expired on {waiver.expires}"
    waived = [case.id for case in results.cases if case.waiver == waiver.case]
    if waived:
        effect = f"waived {some_of(waived, 3)}"
    elif warned := [c.id for c in results.cases if c.warned and waivers.covers(waiver, c.id)]:
        effect = f"waived the warnings of {some_of(warned, 3)}"
    elif any(waivers.covers(waiver, case.id) for case in results.cases):
        effect = "was not needed"
    else:
        effect = "matches no case of this run"
    return one_line(effect + (f"; holds until {waiver.expires}" if waiver.expires else ""))


def waiver_line(waiver: Waiver, results: Results) -> str:
    return one_line(f"{waiver.case} ({waiver.reason}): {waiver_effect(waiver, results)}", 1400)

"""What several reports say in the same words."""

from bisect import bisect_left
from collections import Counter
from operator import attrgetter

from meshproof.analysis import waivers
from meshproof.core.records import Waiver
from meshproof.core.results import Case, Node, NodeVerdict, Results, Status, Suspect, SuspectKind
from meshproof.core.text import name_ranks, one_line, some_of

_ROOM_FOR_DETAILS = 600_000  # characters in one report. results.json has them whole


def verdict_line(results: Results) -> str:
    """The reason and the caveats, which follow the verdict on its line."""
    return one_line("; ".join((results.reason, *results.caveats)), 1400)


def suspect_name(suspect: Suspect) -> str:
    ranks, nodes = name_ranks(suspect.ranks), some_of(suspect.nodes)
    if suspect.kind is SuspectKind.LINK:
        within = "within " * (len(suspect.nodes) == 1)
        name = f"link {within}{' - '.join(suspect.nodes)}" + f" ({ranks})" * bool(suspect.ranks)
    elif suspect.kind is SuspectKind.NIC and len(suspect.nodes) > 1:
        name = f"the rail of {ranks} on {nodes}" if suspect.ranks else f"a rail of {nodes}"
    elif suspect.kind is SuspectKind.NIC:
        name = f"the NIC of {ranks} on {nodes}" if suspect.ranks else f"a NIC of {nodes}"
    elif suspect.kind is SuspectKind.RANK and suspect.ranks:
        name = f"{ranks} on {nodes}"
    else:
        name = f"node{'s' * (len(suspect.nodes) > 1)} {nodes}"
    return one_line(name)


def cause(case: Case, results: Results) -> str:
    """The case's message, and the nodes of its culprits."""
    of_culprits = (_node_of(rank, results) for rank in case.culprits)
    nodes = dict.fromkeys(filter(None, (*of_culprits, *case.faulty_nodes)))
    return one_line(case.message + (f" [on {some_of(nodes)}]" if nodes else ""), 1400)


def _node_of(rank: int, results: Results) -> str:
    at = bisect_left(results.ranks, rank, key=attrgetter("rank"))
    return next((found.node for found in results.ranks[at : at + 1] if found.rank == rank), "")


def room_for_detail(results: Results) -> int:
    return max(_ROOM_FOR_DETAILS // max(sum(bool(case.detail) for case in results.cases), 1), 100)


def margin(case: Case) -> str:
    if case.error is None or case.bound is None:
        return ""
    return f"error {case.error:.1e}, limit {case.bound:.1e}"


def unqualified(results: Results) -> list[Node]:
    """The nodes that did not qualify, the worst first."""
    worst_first = (NodeVerdict.FAILED, NodeVerdict.SUSPECT, NodeVerdict.UNTESTED)
    return [node for verdict in worst_first for node in results.nodes if node.verdict is verdict]


def node_counts(results: Results) -> str:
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

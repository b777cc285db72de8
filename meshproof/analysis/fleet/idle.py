"""`--idle`: which free nodes have their turn, and which nodes are left for a later run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.evidence import NodeEvidence
from meshproof.core.grouping import grouped
from meshproof.core.records import Deferral, FleetNode
from meshproof.core.results import Node, Results
from meshproof.core.text import some_of
from meshproof.core.times import unix_time

WORDS = {
    Deferral.BUSY: "busy",
    Deferral.PREEMPTED: "preempted",
    Deferral.SET_ASIDE: "set aside by someone",
    Deferral.NOT_CHOSEN: "not chosen",
}
_NOT_ITS_TURN = "beyond --max-nodes: other nodes have waited longer"


def last_turns(now: float, *sources: Iterable[Node]) -> dict[str, float]:
    """When each node was last taken. A node that gives no verdict must not keep the first place.

    Nor must a date from a clock that was ahead keep it in the last."""
    found: dict[str, float] = defaultdict(float)
    for node in (node for source in sources for node in source):
        times = (node.tested, node.tried, *(each.tested for each in node.history))
        found[node.name] = max([found[node.name], *(t for t in map(unix_time, times) if t <= now)])
    return dict(found)


def choose(
    members: Sequence[FleetNode],
    turns: Mapping[str, float],
    most: int | None,
    bad_links: Iterable[Sequence[str]] = (),
) -> tuple[FleetNode, ...]:
    """The members, of which the chosen have no obstacle, and are tested whatever they passed."""
    free = [each.name for each in members if not (each.obstacle or each.defect)]
    order = {name: (turns.get(name, 0), place) for place, name in enumerate(free)}
    for link in bad_links:  # only its two ends together show that it is mended
        if all(name in order for name in link):
            order |= dict.fromkeys(link, min(order[name] for name in link))
    waiting = set(sorted(free, key=order.__getitem__)[most:] if most else ())

    def for_tonight(member: FleetNode) -> FleetNode:
        if member.name in waiting:
            return replace(member, obstacle=_NOT_ITS_TURN, deferred=Deferral.NOT_CHOSEN)
        if member.deferred and not member.defect:
            return member
        return replace(member, proven=False, deferred=None)

    return tuple(map(for_tonight, members))


def gave_way(node: NodeEvidence, away: Deferral | None) -> Deferral | None:
    """Whether only other work, or another node's trouble, kept it from passing in all its runs."""
    name, unpassed = node.member.name, [run for run in node.group_runs if not run.passed]
    if not all(run.yielded or (run.causes and name not in run.causes) for run in unpassed):
        return None
    return next((run.yielded for run in unpassed if run.yielded), away)


def with_turn(
    node: Node,
    evidence: NodeEvidence | None,
    deferred: Deferral | None,
    old: Node | None,
    origin: Results,
) -> Node:
    """The node, with what this run did about it."""
    if previous.is_fresh(node, origin):
        return node
    taken = evidence and any(not run.yielded for run in evidence.group_runs)
    tried = origin.started if taken else old.tried if old else ""
    return replace(node, deferred=deferred if evidence else Deferral.NOT_CHOSEN, tried=tried)


def summary(nodes: Iterable[Node]) -> Iterator[str]:
    names = grouped((node.deferred, node.name) for node in nodes)
    told = [f"{some_of(names[why], 4)} ({words})" for why, words in WORDS.items() if names[why]]
    if told:
        yield f"not tested: {', '.join(told)}"

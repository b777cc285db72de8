"""What happened to nodes and to the links between them."""

from collections.abc import Iterator
from dataclasses import dataclass

from meshproof.analysis.record_set import RecordSet
from meshproof.core.grouping import grouped
from meshproof.core.records import RUNNER, ConnectionProbe, End, NodeExited, NodeLost, NodesAbsent
from meshproof.core.results import SuspectKind
from meshproof.core.text import some_of

MOST_LINKS = 32  # a split fabric cuts a square number of pairs


@dataclass(frozen=True)
class Incident:
    why: str
    nodes: tuple[int, ...] = ()
    kind: SuspectKind | None = None  # None where nothing points at hardware
    removed: bool = False  # someone stopped the node, so what its peers then saw means nothing


def incidents(record_set: RecordSet) -> list[Incident]:
    """The first cause first. A node that is gone explains the links that lead to it."""
    names = record_set.node_names()
    gone = sorted(_gone(record_set, names), key=lambda incident: not incident.removed)
    cuts = [] if gone else list(_cuts(record_set, names))
    explained = {node for incident in (*gone, *cuts) for node in incident.nodes}
    absent = record_set.first(NodesAbsent, 0)
    awaited = absent.nodes if absent else ()
    if not record_set.heard_from(0) and any(
        probe.unreachable for _, probe in record_set.every(ConnectionProbe)
    ):
        awaited = (0,)
    if late := [node for node in awaited if 0 <= node < len(names) and node not in explained]:
        return [*gone, *cuts, Incident(f"{some_of(names[n] for n in late)} never arrived")]
    return [*gone, *cuts]


def _gone(record_set: RecordSet, names: list[str]) -> Iterator[Incident]:
    exits = {exited.node: exited for exited in record_set.of(NodeExited, RUNNER)}
    losses = {lost.node: lost for _, lost in record_set.every(NodeLost)}
    # One that was told of its own loss had stalled: the link that told it works.
    stalled = {writer for writer, lost in record_set.every(NodeLost) if lost.node == writer}
    for node, name in enumerate(names):
        end, exited, lost = record_set.first(End, node), exits.get(node), losses.get(node)
        told_to_stop = (end and end.told_to_stop) or (lost and lost.told_to_stop)
        if exited and exited.removed and (not end or end.problem):
            yield Incident(f"{name} {exited.why}", (node,), removed=True)
        elif told_to_stop:
            yield Incident(f"{name} was told to stop", (node,), removed=True)
        elif end and node not in stalled:
            continue
        elif exited and not record_set.heard_from(node):
            yield Incident(f"{name} {exited.why}", (node,))
        elif exited and exited.crashed:
            yield Incident(f"{name} {exited.why}", (node,), SuspectKind.NODE)
        elif lost:
            yield Incident(f"{name} went silent: {lost.why}", (node,), SuspectKind.NODE)


def _cuts(record_set: RecordSet, names: list[str]) -> Iterator[Incident]:
    """Pairs of living nodes that cannot talk."""
    pairs: dict[tuple[int, int], str] = {}

    def add(one: int, other: int, why: str) -> None:
        if one != other and all(
            0 <= n < len(names) and record_set.heard_from(n) for n in (one, other)
        ):
            pairs.setdefault((min(one, other), max(one, other)), why)

    losses = [lost for _, lost in record_set.every(NodeLost)]
    # Node 0 ends the run on losing a node, so that node's own attempts come too late to count.
    dropped = {lost.node for lost in losses if lost.seen_by == 0}
    for writer, probe in record_set.every(ConnectionProbe):
        for peer, why in probe.unreachable.items():
            if peer.isdecimal() and writer not in dropped:
                add(writer, int(peer), why)
    for lost in losses:
        if not dropped or lost.seen_by == 0:
            add(lost.seen_by, lost.node, lost.why)

    peers = grouped((node, why) for pair, why in pairs.items() for node in pair)
    isolated = [n for n, whys in peers.items() if len(whys) == len(names) - 1 >= 2]
    if isolated and len(isolated) == len(names):
        yield Incident(f"no node can connect to another: {peers[0][0]}", tuple(isolated))
        return
    for node in isolated:
        why = f"{names[node]} is cut off from every other node: {peers[node][0]}"
        yield Incident(why, (node,), SuspectKind.NODE)
    links = [(pair, why) for pair, why in sorted(pairs.items()) if not set(pair) & set(isolated)]
    for (one, other), why in links[:MOST_LINKS]:
        why = f"{names[one]} and {names[other]} cannot connect: {why}"
        yield Incident(why, (one, other), SuspectKind.LINK)

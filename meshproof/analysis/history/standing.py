"""What holds for each node now, from its latest verdict and the failures that are still open."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from meshproof.analysis.device_identity import identity_of
from meshproof.analysis.fleet import devices, previous
from meshproof.core.coverage import OpenFailure
from meshproof.core.grouping import grouped
from meshproof.core.results import (
    SCHEMA,
    EarlierVerdict,
    FaultyDevice,
    Node,
    NodeVerdict,
    Rank,
    Results,
    Verdict,
)


@dataclass(frozen=True)
class NodeFailure:
    node: str
    found: EarlierVerdict
    failure: OpenFailure


@dataclass(frozen=True)
class Latest:
    node: Node
    ranks: tuple[Rank, ...]
    seen: str  # when it had these ranks


def standing(
    latest: Sequence[Latest], failures: Iterable[NodeFailure], faulty: Iterable[FaultyDevice]
) -> Results:
    """In the form of the results that --previous names."""
    against = grouped((each.node, each) for each in failures)
    moved = _moved(latest)
    lost = {
        name: f"since its pass, the device with {identity_of(rank)} has left it"
        for name, ranks in moved.items()
        for rank in ranks
    }
    nodes = (_node(each.node, against[each.node.name], lost) for each in latest)
    ranks = (rank for each in latest for rank in each.ranks)
    results = Results(
        *(SCHEMA, "", Verdict.INCOMPLETE, ""),
        ranks=tuple(replace(rank, rank=number) for number, rank in enumerate(ranks)),
        nodes=tuple(nodes),
        of_fleet=True,
        faulty_devices=tuple(faulty),
    )
    return devices.with_faulty_devices(results, _without(moved, latest))


def held_now(latest: Sequence[Latest]) -> dict[str, list[Rank]]:
    """For each node, the ranks whose device has not been seen in another since."""
    return _without(_moved(latest), latest)


def _without(
    moved: Mapping[str, Sequence[Rank]], latest: Sequence[Latest]
) -> dict[str, list[Rank]]:
    return {e.node.name: [r for r in e.ranks if r not in moved[e.node.name]] for e in latest}


def _node(node: Node, against: Sequence[NodeFailure], lost: Mapping[str, str]) -> Node:
    """Its history ends with the runs of its failures, which shows a later run to know of them."""
    found = list(dict.fromkeys(each.found for each in against))
    others = [each for each in found if (each.run, each.tested) != (node.run, node.tested)]
    node = replace(
        node,
        open_failures=tuple(dict.fromkeys(each.failure for each in against)),
        history=(*(each for each in node.history if each not in others), *others),
    )
    if node.verdict.is_bad:
        return node
    if bad := [each for each in found if each.verdict.is_bad]:
        gravest = max(bad, key=lambda each: (each.verdict.gravity, each.tested))
        return previous.overruled(node, gravest)
    doubts = [each.why for each in found if each.verdict is NodeVerdict.UNTESTED]
    doubts += [lost[node.name]] if node.name in lost else []
    if not doubts or node.verdict is NodeVerdict.UNTESTED:
        return node
    untested = previous.overruled(node, EarlierVerdict("", NodeVerdict.UNTESTED, doubts[-1]))
    return replace(untested, warnings=node.warnings)


def _moved(latest: Sequence[Latest]) -> dict[str, list[Rank]]:
    """For each node, the ranks whose device has since been seen in another."""
    last_seen: dict[str, str] = {}
    for each in sorted(latest, key=lambda each: each.seen):
        last_seen.update((name, each.seen) for rank in each.ranks for name in _names(rank))
    return {
        each.node.name: [r for r in each.ranks if any(last_seen[n] > each.seen for n in _names(r))]
        for each in latest
    }


def _names(rank: Rank) -> Iterable[str]:
    return identity_of(rank).names

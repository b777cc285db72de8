"""Devices by their serials: a failure follows one to another node, and a pass is for its parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis.device_identity import Identity, holds, identity_of
from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.clearing import is_excused
from meshproof.core.coverage import OpenFailure
from meshproof.core.measurements import OF_THE_DEVICE
from meshproof.core.records import Scope
from meshproof.core.results import EarlierVerdict, FaultyDevice, Node, NodeVerdict, Rank, Results


def found_faulty(results: Results) -> Iterator[FaultyDevice]:
    """The devices that failed in this very run on evidence of their own."""
    own = [c for c in results.cases if c.is_of_devices or c.scope is Scope.HEALTH]
    culprits = {c.id: c.culprits for c in own if c.status.is_failure and not c.relayed}
    ranks = results.ranks_by_node()
    for node in results.nodes:
        if node.verdict is not NodeVerdict.FAILED or not previous.is_fresh(node, results):
            continue
        for failure in node.open_failures:
            numbers = {rank for case in failure.cases for rank in culprits.get(case, ())}
            blamed = [rank for rank in ranks.get(node.name, ()) if rank.rank in numbers]
            for metric in set(OF_THE_DEVICE).intersection(failure.checks):
                measured = [rank for rank in ranks.get(node.name, ()) if metric in rank.figures]
                blamed += sorted(measured, key=lambda rank: rank.figures[metric])[:1]
            for each in filter(None, dict.fromkeys(map(identity_of, blamed))):
                found = previous.as_earlier(node)
                yield FaultyDevice(each.serial, each.uuid, found, replace(failure, peer=""))


def still_faulty(earlier: Results | None, results: Results) -> tuple[FaultyDevice, ...]:
    """The earlier ones that no node has passed with in this run, and this run's own."""
    ranks, found = results.ranks_by_node(), list(found_faulty(results))
    passed = [
        node
        for node in results.nodes
        if node.verdict is NodeVerdict.QUALIFIED and previous.is_fresh(node, results)
    ]

    def is_settled(old: FaultyDevice) -> bool:
        again = any(replace(new, found=old.found) == old for new in found)
        return again or any(
            holds(ranks.get(node.name, ()), old) and not is_excused(old.failure, node.open_failures)
            for node in passed
        )

    kept = (each for each in (earlier.faulty_devices if earlier else ()) if not is_settled(each))
    return (*kept, *found)


def with_faulty_devices(earlier: Results, seen: Mapping[str, Sequence[Rank]]) -> Results:
    """A node that is seen to hold a faulty device has that device's failure as its own."""
    known, news = previous.known(earlier), dict[str, Node]()
    for name, ranks in seen.items() if earlier.faulty_devices else ():
        for identity in map(identity_of, ranks):
            for device in filter(identity.is_same, earlier.faulty_devices):
                node = news.get(name) or known.get(name) or Node(name, NodeVerdict.UNTESTED)
                news[name] = _holding(node, device)
    return previous.with_nodes(earlier, news)


def _holding(node: Node, device: FaultyDevice) -> Node:
    found = device.found
    node = replace(node, history=(*(each for each in node.history if each != found), found))
    if device.failure in node.open_failures:
        return node
    waived = has_waived(node, device.failure)
    node = replace(node, open_failures=(*node.open_failures, device.failure))
    if node.verdict.is_bad or waived:
        return node
    return previous.overruled(node, as_inherited(device))


def has_waived(node: Node, failure: OpenFailure) -> bool:
    """A node that has qualified has only the failures that it was given a waiver for."""
    return node.verdict is NodeVerdict.QUALIFIED and is_excused(failure, node.open_failures)


def as_inherited(device: FaultyDevice) -> EarlierVerdict:
    """The verdict of a node that the device was moved to."""
    checks = ", ".join(device.failure.checks)
    why = f"its device with {Identity(device.serial, device.uuid)} failed {checks} in another node"
    return replace(device.found, why=why)


def without_removed(earlier: Results, seen: Mapping[str, Sequence[Rank]]) -> Results:
    """Without the suspects that name a device which is gone, or they would blame its successor."""
    removed = {
        old.rank
        for name, ranks in earlier.ranks_by_node().items()
        for old, new in zip(ranks, seen.get(name, ()), strict=False)
        if identity_of(old).is_other(identity_of(new))
    }
    kept = (each for each in earlier.suspects if removed.isdisjoint(each.ranks))
    return replace(earlier, suspects=tuple(kept))


def with_other_parts(earlier: Results, seen: Mapping[str, Sequence[Rank]]) -> dict[str, str]:
    """The nodes whose pass was not for the devices that they are seen to have, and why."""
    before, found = earlier.ranks_by_node(), {}
    for name in previous.proven(earlier) & seen.keys():
        old = list(filter(None, map(identity_of, before.get(name, ()))))
        for new in filter(None, map(identity_of, seen[name] if old else ())):
            if not any(map(new.is_same, old)):
                found[name] = f"it had qualified, but not with the device that has {new}"
    return found

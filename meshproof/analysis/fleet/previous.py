"""What `--previous` carries over: the verdicts that stand, and each node's history."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis import expectation_cases, waivers
from meshproof.analysis.fleet.merge import FleetRanks, ranks_by_node, renumbered
from meshproof.core.errors import UsageError
from meshproof.core.records import Waiver
from meshproof.core.results import (
    EarlierVerdict,
    Node,
    NodeVerdict,
    Results,
    Status,
    Suspect,
    SuspectKind,
    results_from,
)
from meshproof.core.serialization import to_data
from meshproof.core.text import counted

_MOST_REMEMBERED = 20


def pack(results: Results | None) -> str:
    """The results as text for a record, so that the logs alone give the same results."""
    if not results:
        return ""
    failed = (
        replace(case, message="", detail="") for case in results.cases if case.status.is_failure
    )
    kept = replace(results, cases=tuple(failed), sweeps=(), curves=(), comparison=None)
    return json.dumps(to_data(kept))


def unpack(text: str) -> Results | None:
    try:
        return results_from(json.loads(text)) if text else None
    except ValueError as error:
        raise UsageError(f"the earlier results in this log cannot be read: {error}") from None


def held_to(
    earlier: Results, expect: Sequence[str], granted: Sequence[Waiver], today: str
) -> Results:
    """A node has yet to qualify if its records do not meet a new expectation."""
    asked = {case.id for case in earlier.cases if not case.waiver}
    ranks = ranks_by_node(earlier)

    def held(node: Node) -> Node:
        if node.verdict is NodeVerdict.QUALIFIED:
            for case in expectation_cases.cases(expect, ranks.get(node.name, ())):
                status = waivers.waive(case, granted, today).status
                if case.id not in asked and status not in (Status.PASSED, Status.KNOWN):
                    why = f"it had qualified, but is not shown to meet --expect {case.name}"
                    return replace(node, verdict=NodeVerdict.UNTESTED, why=why, caveat="")
        return node

    return replace(earlier, nodes=tuple(map(held, earlier.nodes)))


def proven(earlier: Results | None) -> set[str]:
    nodes = earlier.nodes if earlier else ()
    return {node.name for node in nodes if node.verdict is NodeVerdict.QUALIFIED}


def bad_links(earlier: Results | None) -> tuple[tuple[str, ...], ...]:
    listed = earlier.suspects if earlier else ()
    return tuple(suspect.nodes for suspect in listed if suspect.kind is SuspectKind.LINK)


def merged(judged: Mapping[str, Node], earlier: Results | None) -> list[Node]:
    """A node that was bad stays so until a test says otherwise."""
    nodes = dict(judged)
    if not earlier:
        return list(nodes.values())
    for old in earlier.nodes:
        last = EarlierVerdict(earlier.run, old.verdict, old.why)
        history = (*old.history, last)[-_MOST_REMEMBERED:]
        new = judged.get(old.name)
        if not new:
            nodes[old.name] = old
        elif new.verdict is NodeVerdict.UNTESTED and is_bad(old):
            found = old.carried_from or last
            why = f"{found.run}: {found.why}; not tested again: {new.why}"
            nodes[old.name] = replace(old, why=why, history=history, carried_from=found)
        else:
            nodes[old.name] = replace(new, facts=old.facts, history=history)
    return list(nodes.values())


def is_bad(node: Node) -> bool:
    return node.verdict in (NodeVerdict.FAILED, NodeVerdict.SUSPECT)


def suspects(
    earlier: Results | None, judged: Mapping[str, Node], ranks: FleetRanks
) -> Iterator[Suspect]:
    """The earlier suspects that name a node with no newer result."""
    if not earlier:
        return
    numbers = ranks.renumbering(earlier)
    settled = {name for name, node in judged.items() if node.verdict is not NodeVerdict.UNTESTED}
    standing = {node.name for node in earlier.nodes if is_bad(node)} - settled
    for suspect in earlier.suspects:
        if standing.intersection(suspect.nodes):
            yield replace(suspect, ranks=renumbered(suspect.ranks, numbers))


def caveats(
    earlier: Results | None, judged: Mapping[str, Node], profile: str, duration: float
) -> dict[str, bool]:
    """What the earlier run did not show is still not shown of the nodes that it qualified.

    Each caveat comes with whether it lasts into the next run too."""
    if not earlier or not (carried := proven(earlier) - judged.keys()):
        return {}
    terms = ""
    if earlier.profile not in ("", profile):
        terms += f" under the {earlier.profile} profile"
    if earlier.repeats and earlier.seconds_tested < duration:
        terms += f" under a load of only {earlier.seconds_tested:g} s"
    said = f"{counted(len(carried), 'node')} had qualified by {earlier.run}{terms}"
    return {said: bool(terms)} | dict.fromkeys(earlier.lasting_caveats, True)

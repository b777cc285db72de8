"""The fleet's suspects: what to pull, with its ranks by their numbers in the fleet."""

import functools
from collections import defaultdict
from collections.abc import Mapping

from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun, brief
from meshproof.analysis.fleet.merge import FleetRanks, renumbered
from meshproof.core.results import Node, NodeVerdict, Suspect, SuspectKind
from meshproof.core.text import name_ranks


def suspects(
    judged: Mapping[str, Node], evidence: FleetEvidence, ranks: FleetRanks
) -> list[Suspect]:
    """The failed first. A doubt that several nodes share is one suspect."""
    found: list[Suspect] = []
    shared: dict[int, Suspect] = {}
    of_the_guilty = functools.cache(lambda group_run: _of_the_guilty(group_run, ranks))
    for verdict in (NodeVerdict.FAILED, NodeVerdict.SUSPECT):
        for node in (node for node in judged.values() if node.verdict is verdict):
            charge = evidence.fault_of(node.name)
            if not charge or not charge.doubt:
                own = (
                    of_the_guilty(charge.group_run)[node.name]
                    if charge and charge.group_run
                    else []
                )
                found += own or [Suspect(SuspectKind.NODE, (node.name,), (), node.why)]
                continue
            for group_run, doubt in evidence.open_doubts(node.name):
                if id(doubt) not in shared:
                    ends = renumbered(doubt.ranks, ranks.renumbering(group_run.results))
                    why = _dated(group_run, doubt.ranks, doubt.why)
                    shared[id(doubt)] = Suspect(doubt.kind, doubt.nodes, ends, why)
    return [*found, *shared.values()]


def _of_the_guilty(group_run: GroupRun, ranks: FleetRanks) -> dict[str, list[Suspect]]:
    """A run's suspects, each cut down to one of its guilty nodes."""
    numbers, found = ranks.renumbering(group_run.results), defaultdict(list)
    for suspect in group_run.results.suspects:
        if suspect.kind is not SuspectKind.LINK or len(suspect.nodes) == 1:
            every = renumbered(suspect.ranks, numbers)
            for name in filter(group_run.failed_nodes.__contains__, suspect.nodes):
                own = tuple(number for number in every if ranks.ranks[number].node == name)
                why = _dated(group_run, suspect.ranks, brief(suspect.why))
                found[name].append(Suspect(suspect.kind, (name,), own, why))
    return found


def _dated(group_run: GroupRun, ranks: tuple[int, ...], why: str) -> str:
    """The evidence speaks of ranks by the numbers that they had in their own world."""
    return f"in round {group_run.round}{f', as {name_ranks(ranks)}' if ranks else ''}: {why}"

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
    """Failed nodes come first. A failure that several nodes share gives one suspect."""
    found: list[Suspect] = []
    shared: dict[int, Suspect] = {}
    of_failed_nodes = functools.cache(lambda run: _of_failed_nodes(run, ranks))
    for verdict in (NodeVerdict.FAILED, NodeVerdict.SUSPECT):
        for node in (node for node in judged.values() if node.verdict is verdict):
            fault = evidence.fault_of(node.name)
            if not fault or not fault.shared:
                own = of_failed_nodes(fault.run)[node.name] if fault and fault.run else []
                found += own or [Suspect(SuspectKind.NODE, (node.name,), (), node.why)]
                continue
            for run, failure in evidence.unexplained(node.name):
                if id(failure) not in shared:
                    ends = renumbered(failure.ranks, ranks.renumbering(run.results))
                    why = _dated(run, failure.ranks, failure.why)
                    shared[id(failure)] = Suspect(failure.kind, failure.nodes, ends, why)
    return [*found, *shared.values()]


def _of_failed_nodes(run: GroupRun, ranks: FleetRanks) -> dict[str, list[Suspect]]:
    """A run's suspects, each cut down to one of its failed nodes."""
    numbers, found = ranks.renumbering(run.results), defaultdict(list)
    for suspect in run.results.suspects:
        if suspect.kind is not SuspectKind.LINK or len(suspect.nodes) == 1:
            every = renumbered(suspect.ranks, numbers)
            for name in filter(run.failed_nodes.__contains__, suspect.nodes):
                own = tuple(number for number in every if ranks.ranks[number].node == name)
                why = _dated(run, suspect.ranks, brief(suspect.why))
                found[name].append(Suspect(suspect.kind, (name,), own, why))
    return found


def _dated(run: GroupRun, ranks: tuple[int, ...], why: str) -> str:
    """The evidence speaks of ranks by the numbers that they had in their own world."""
    return f"in round {run.round}{f', as {name_ranks(ranks)}' if ranks else ''}: {why}"

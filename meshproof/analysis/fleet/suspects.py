"""The fleet's suspects: what to pull, with its ranks by their numbers in the fleet."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from meshproof.analysis.fleet.evidence import FleetEvidence, NodeEvidence, NodeFault
from meshproof.analysis.fleet.group_run import GroupRun, UnattributedFailure, brief
from meshproof.analysis.fleet.merge import FleetRanks, renumbered
from meshproof.analysis.fleet.speeds import Straggler
from meshproof.analysis.units import amount
from meshproof.core.measurements import (
    HOST,
    METRICS,
    OF_THE_DEVICE,
    Recurrence,
)
from meshproof.core.observations import FailureMode, Observation
from meshproof.core.results import Node, NodeVerdict, Suspect, SuspectKind

_OF_ONE_DEVICE = (*OF_THE_DEVICE, HOST)


def suspects(
    judged: Mapping[str, Node], evidence: FleetEvidence, ranks: FleetRanks
) -> list[Suspect]:
    """Failed nodes come first. A failure that several nodes share gives one suspect."""
    found: list[Suspect] = []
    shared: dict[int, Suspect] = {}
    of_failed_nodes = functools.cache(lambda run: _of_failed_nodes(run, ranks, evidence))
    for verdict in (NodeVerdict.FAILED, NodeVerdict.SUSPECT):
        for node in (node for node in judged.values() if node.verdict is verdict):
            fault = evidence.fault_of(node.name)
            if not fault or not fault.shared:
                if own := of_failed_nodes(fault.run)[node.name] if fault and fault.run else []:
                    found += own
                else:
                    seen = _of_whole_node(evidence.of[node.name], fault)
                    found.append(Suspect(SuspectKind.NODE, (node.name,), (), node.why, seen))
                continue
            for run, failure in evidence.unexplained(node.name):
                if id(failure) not in shared:
                    ends = renumbered(failure.ranks, ranks.renumbering(run.results))
                    why, seen = _dated(run, failure.ranks, failure.why), _of_shared(run, failure)
                    shared[id(failure)] = Suspect(failure.kind, failure.nodes, ends, why, seen)
    return [*found, *shared.values()]


def _of_failed_nodes(
    run: GroupRun, ranks: FleetRanks, evidence: FleetEvidence
) -> dict[str, list[Suspect]]:
    """A run's suspects, each cut down to one of its failed nodes."""
    numbers, found = ranks.renumbering(run.results), defaultdict(list)
    for suspect in run.results.suspects:
        if suspect.kind is not SuspectKind.LINK or len(suspect.nodes) == 1:
            every = renumbered(suspect.ranks, numbers)
            why = _dated(run, suspect.ranks, brief(suspect.why))
            for name in filter(run.failed_nodes.__contains__, suspect.nodes):
                own = tuple(number for number in every if ranks.ranks[number].node == name)
                seen = (each for each in suspect.observed if each.node in ("", name))
                counted = tuple(_with_rounds(each, evidence.of[name]) for each in seen)
                found[name].append(Suspect(suspect.kind, (name,), own, why, counted))
    return found


def _with_rounds(seen: Observation, node: NodeEvidence) -> Observation:
    """A failure that was not repeated on the spot has had its chance in each of the node's jobs."""
    if seen.recurrence or seen.mode is FailureMode.HEALTH or len(node.group_runs) < 2:
        return seen
    return replace(seen, recurrence=_in_its_jobs(node))


def _in_its_jobs(node: NodeEvidence) -> Recurrence:
    failed = {*node.own_failures, *(run for run, _ in node.unattributed)}
    return Recurrence(len(failed), len(node.group_runs))


def _of_whole_node(node: NodeEvidence, fault: NodeFault | None) -> tuple[Observation, ...]:
    if node.member.defect or not fault:
        return (Observation(FailureMode.CLUSTER, text=node.member.defect),)
    if fault.slow:
        return _of_straggler(node, fault.slow)
    mode = FailureMode.FAILS_WITH_PEERS if fault.with_anyone else FailureMode.FAILED_CHECK
    return (Observation(mode, _failed_cases(fault.run), recurrence=_in_its_jobs(node)),)


def _of_straggler(node: NodeEvidence, slow: Straggler) -> tuple[Observation, ...]:
    """It names the devices that were slow in every run, where the metric is a device's own."""
    name, metric = node.member.name, METRICS[slow.metric]
    measured = defaultdict(list)
    for run in node.group_runs:
        for local_rank, rank in enumerate(run.ranks.get(name, ())):
            if value := rank.figures.get(slow.metric):
                measured[local_rank].append(value)
    devices = tuple(
        Observation(
            FailureMode.SLOW,
            text=f"{metric.title} of {amount(max(values))} {metric.unit} at best",
            node=name,
            local_rank=local_rank,
            recurrence=Recurrence(len(values), len(values)),
            metric=slow.metric,
            limit=slow.limit,
        )
        for local_rank, values in measured.items()
        if max(values) < slow.limit and slow.metric in _OF_ONE_DEVICE
    )
    text = f"{metric.title} under {amount(slow.limit)} {metric.unit}"
    return devices or (
        Observation(FailureMode.SLOW, text=text, metric=slow.metric, limit=slow.limit),
    )


def _of_shared(run: GroupRun, failure: UnattributedFailure) -> tuple[Observation, ...]:
    for suspect in run.results.suspects:
        if (suspect.kind, suspect.nodes, suspect.ranks) == (
            failure.kind,
            failure.nodes,
            failure.ranks,
        ):
            return suspect.observed
    return (Observation(FailureMode.UNEXPLAINED, _failed_cases(run)),)


def _failed_cases(run: GroupRun | None) -> tuple[str, ...]:
    return tuple(case.id for case in run.results.cases if case.status.is_failure) if run else ()


def _dated(run: GroupRun, ranks: tuple[int, ...], why: str) -> str:
    """The evidence spoke of ranks by the numbers that they had in their own world."""
    return f"in round {run.round}: {run.names.in_text(why, ranks)}"

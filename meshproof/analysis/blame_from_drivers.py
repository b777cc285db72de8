"""The parts that a driver or NCCL has itself named in a failed case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meshproof.analysis import health
from meshproof.analysis.record_set import RecordSet
from meshproof.core.measurements import Finding
from meshproof.core.records import CaseEnded, NodeSetup, Outcome
from meshproof.core.results import Case, Rank, Status, SuspectKind


@dataclass(frozen=True)
class NamedPart:
    kind: SuspectKind
    nodes: tuple[int, ...]
    ranks: tuple[int, ...]
    sure: bool  # the fault is its one node's own


Said = tuple[NamedPart, Finding]


class Reported:
    def __init__(self, record_set: RecordSet, ranks: Sequence[Rank]) -> None:
        self._per_node, self._unusable = record_set.ranks_per_node(), health.unusable(record_set)
        self._domains = {
            rank.rank // self._per_node: domain
            for rank in ranks
            if (domain := rank.facts.get("nvlink_domain"))
        }
        self._at_address = defaultdict(list)
        for node, setup in record_set.every(NodeSetup):
            self._at_address[setup.facts.get("address")].append(node)

    def parts_of(self, case: Case, parts: Sequence[CaseEnded]) -> list[Said]:
        """They account for the whole case, if there are any."""
        outcomes = [outcome for part in parts for outcome in part.outcomes]
        found = list(self._by_sensors(case, parts))
        if not found and case.status is Status.ERROR:
            found = [*self._nvlink_domain(case, outcomes)] or [*self._links(case, outcomes)]
        return found

    def _by_sensors(self, case: Case, parts: Sequence[CaseEnded]) -> Iterator[Said]:
        for node, (ranks, why) in self._unusable.items() if case.id == health.DRIVER_CASE else ():
            kind = SuspectKind.RANK if ranks else SuspectKind.NODE
            yield NamedPart(kind, (node,), ranks, sure=True), Finding(why)
        for rank, finding in health.findings(parts):
            if finding.fatal:
                kind, ranks = (
                    (SuspectKind.NIC, ()) if finding.of_nic else (SuspectKind.RANK, (rank,))
                )
                yield NamedPart(kind, (rank // self._per_node,), ranks, sure=True), finding

    def _nvlink_domain(self, case: Case, outcomes: Sequence[Outcome]) -> Iterator[Said]:
        """Any GPU, cable or switch of the domain may be what the failing ranks read from."""
        own = [each for each in outcomes if each.ending.broke_off and not each.victim]
        if own and all(each.over_nvlink for each in own):
            nodes = {rank // self._per_node for each in own for rank in each.ranks}
            domains = {self._domains[node] for node in nodes if node in self._domains}
            nodes |= {node for node, domain in self._domains.items() if domain in domains}
            if len(nodes) > 1:
                why = f"an error of the NVLink domain that they share: {case.message}"
                yield (
                    NamedPart(SuspectKind.LINK, tuple(sorted(nodes)), (), sure=False),
                    Finding(why),
                )

    def _links(self, case: Case, outcomes: Sequence[Outcome]) -> Iterator[Said]:
        """An adapter that gives up on a peer names both ends, and either may be at fault."""
        if any(each.ending.broke_off and not each.victim for each in outcomes) or case.culprits:
            return
        for outcome in outcomes:
            if (warning := outcome.warning) and warning.adapter and outcome.ranks:
                own, peers = outcome.ranks[0] // self._per_node, self._at_address[warning.peer]
                if len(peers) == 1 and peers != [own]:
                    ends = tuple(sorted((own, *peers)))
                    link = NamedPart(SuspectKind.LINK, ends, outcome.ranks, sure=False)
                    yield link, Finding(warning.text)

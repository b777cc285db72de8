"""One finding for each part that is a suspect, however many cases and rounds have named it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from meshproof.analysis.device_names import DeviceNames, noun_of
from meshproof.analysis.findings import problems, steps
from meshproof.analysis.findings.finding import Finding, Level
from meshproof.analysis.rerun_command import own_checks
from meshproof.core.expectations import NIC
from meshproof.core.grouping import grouped
from meshproof.core.observations import FailureMode, Observation, gravest
from meshproof.core.results import NodeVerdict, Results, Suspect, SuspectKind
from meshproof.core.text import some_of

_NOT_ITS_OWN = (FailureMode.TIED_VOTE, FailureMode.SAW_IT_FIRST, FailureMode.UNEXPLAINED)
_OF_ITS_WORK = (FailureMode.WRONG_RESULT, FailureMode.FAILED_CHECK)
_BROKEN_OFF = (FailureMode.CRASH, FailureMode.HANG)


@dataclass(frozen=True)
class _Sighting:
    suspect: Suspect
    seen: Observation
    rank: int | None = None  # if it is of one device


def findings(results: Results) -> list[Finding]:
    return _Parts(results).findings() if results.suspects else []


class _Parts:
    def __init__(self, results: Results) -> None:
        self._results, self._names = results, DeviceNames(results.ranks)
        self._nodes = {node.name: node for node in results.nodes}
        self._at = {(r.node, self._names.local_ranks[r.rank]): r.rank for r in results.ranks}

    def findings(self) -> list[Finding]:
        by_part: dict[Hashable, list[_Sighting]] = defaultdict(list)
        for suspect in self._results.suspects:
            for each in self._sightings(suspect):
                by_part[_part_of(each)].append(each)
        parts = sorted(map(_gravest, by_part.values()), key=lambda each: each.seen.order)
        wrong = sum(each.seen.mode is FailureMode.WRONG_RESULT for each in parts)
        alike = grouped((self._likeness(each), each) for each in parts)
        every_device = wrong == len(self._results.ranks)
        return [self._dated(self._finding(each, every_device)) for each in alike.values()]

    def _sightings(self, suspect: Suspect) -> Iterator[_Sighting]:
        of_devices = {
            self._at[seen.node, seen.local_rank]: seen
            for seen in suspect.observed
            if seen.local_rank is not None and (seen.node, seen.local_rank) in self._at
        }
        first = next(
            iter(suspect.observed), Observation(FailureMode.FAILED_CHECK, text=suspect.why)
        )
        if suspect.kind is SuspectKind.RANK:
            known = self._names.ranks
            of_devices = {r: of_devices.get(r, first) for r in suspect.ranks if r in known}
        for rank, seen in of_devices.items():
            own = replace(suspect, nodes=(self._names.ranks[rank].node,))
            yield _Sighting(own, seen, None if steps.is_of_network(seen) else rank)
        if not of_devices:
            yield _Sighting(suspect, first)

    def _likeness(self, each: _Sighting) -> Hashable:
        """A node's devices that have the same fault share a finding."""
        if each.rank is None:
            return _part_of(each)
        return each.suspect.nodes, problems.of(self._without_names(each))

    def _without_names(self, each: _Sighting) -> Observation:
        text, nodes = each.seen.text, each.suspect.nodes
        if each.rank is not None:
            text = text.removeprefix(f"{self._names.on_node(each.rank)}: ")
        elif len(nodes) == 1 and text.startswith(f"{nodes[0]} "):
            text = f"it{text.removeprefix(nodes[0])}"
        return replace(each.seen, text=text)

    def _finding(self, alike: list[_Sighting], every_device: bool) -> Finding:
        suspect, seen = alike[0].suspect, self._without_names(alike[0])
        ranks = tuple(each.rank for each in alike if each.rank is not None)
        node = self._nodes.get(suspect.nodes[0]) if len(suspect.nodes) == 1 else None
        if node and node.verdict is NodeVerdict.FAILED and seen.mode not in _NOT_ITS_OWN:
            step = self._step_for_fault(suspect, seen, ranks, every_device)
            level, step = Level.FAULT, step.replace("{node}", node.name)
        else:
            level, step = Level.SUSPECT, self._step_for_suspect(suspect, seen)
        part = self._names.of(*ranks) if ranks else self._name(suspect, seen)
        what = problems.of(seen)
        has_own_words = ranks and seen.cases and seen.text
        raw = f"{seen.cases[0]}: {seen.text}" if has_own_words else self._why(suspect)
        evidence = "" if seen.text and seen.text.rstrip(".") in what else raw
        cases = tuple(dict.fromkeys(case for each in alike for case in each.seen.cases))
        return Finding(level, part, what, step, evidence, suspect.nodes, ranks, cases, seen)

    def _why(self, suspect: Suspect) -> str:
        """A fleet's has names in it already, and any number left there is another world's."""
        return self._names.in_text(suspect.why, () if self._results.of_fleet else suspect.ranks)

    def _step_for_fault(
        self, suspect: Suspect, seen: Observation, ranks: tuple[int, ...], every_device: bool
    ) -> str:
        if ranks and every_device:
            return steps.NO_PEER
        if seen.mode in _BROKEN_OFF and seen.cases and own_checks(seen.cases[0], self._results):
            return steps.OWN_CHECK
        if ranks:
            first = self._names.ranks[ranks[0]]
            if seen.mode in _OF_ITS_WORK and not first.on_cpu and self._names.are_all(ranks):
                return steps.MEND_THE_HOST
            return steps.for_fault(seen, noun_of(first), len(ranks))
        if suspect.kind is SuspectKind.NIC and seen.mode is not FailureMode.HEALTH:
            return steps.MEND_THE_NIC
        return steps.MEND_THE_NODE if suspect.kind is SuspectKind.LINK else steps.for_fault(seen)

    def _step_for_suspect(self, suspect: Suspect, seen: Observation) -> str:
        of_fleet, count = self._results.of_fleet, len(suspect.nodes)
        if suspect.kind is SuspectKind.LINK and count == 2:
            return steps.for_link(seen, of_fleet)
        if suspect.kind in (SuspectKind.LINK, SuspectKind.NIC) and count > 1:
            return steps.for_switch(of_fleet)
        return steps.for_suspect(seen, of_fleet, count)

    def _name(self, suspect: Suspect, seen: Observation) -> str:
        nodes, names = suspect.nodes, self._names
        ranks = [rank for rank in suspect.ranks if rank in names.ranks]
        if suspect.kind is SuspectKind.LINK and len(nodes) == 1:
            ends = some_of(map(names.on_node, ranks), 4) if len(ranks) != 2 else ""
            ends = ends or " and ".join(map(names.on_node, ranks)) or "its devices"
            return f"{nodes[0]}, the link between {ends}"
        if suspect.kind is SuspectKind.LINK:
            return f"The link between {' and '.join(nodes) if len(nodes) == 2 else some_of(nodes)}"
        if suspect.kind is SuspectKind.NIC and len(nodes) > 1:
            rail = f"Rail {names.local_ranks[ranks[0]]}" if ranks else "A rail"
            return f"{rail} of {some_of(nodes)}"
        if suspect.kind is SuspectKind.NIC and ranks:
            port = names.ranks[ranks[0]].facts.get(NIC)
            return f"{nodes[0]}, the NIC {port or f'that {names.on_node(ranks[0])} uses'}"
        return some_of(nodes) + ", its network" * steps.is_of_network(seen)

    def _dated(self, finding: Finding) -> Finding:
        nodes = (self._nodes[name] for name in finding.nodes if name in self._nodes)
        if earlier := next((node.carried_from for node in nodes if node.carried_from), None):
            return replace(finding, what=problems.dated(finding.what, earlier))
        return finding


def _part_of(each: _Sighting) -> Hashable:
    if each.rank is not None:
        return each.rank
    suspect = each.suspect
    ranks = suspect.ranks if suspect.kind is SuspectKind.NIC else ()
    return suspect.kind, frozenset(suspect.nodes), ranks


def _gravest(of_one_part: list[_Sighting]) -> _Sighting:
    first = min(of_one_part, key=lambda each: each.seen.order)
    return replace(first, seen=gravest([each.seen for each in of_one_part]))

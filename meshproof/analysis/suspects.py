"""Turns failed cases and incidents into suspects, and a verdict for each node.

Evidence against a single part comes first. A part that is found bad then explains the failures of
the cases whose values passed through it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis import observations
from meshproof.analysis.blame_from_drivers import NamedPart, Reported
from meshproof.analysis.blame_links import FaultLocation, Path, locate
from meshproof.analysis.health import describe
from meshproof.analysis.incidents import MOST_LINKS, Incident
from meshproof.analysis.metrics import readings
from meshproof.core.grouping import grouped
from meshproof.core.measurements import BadPaths, Defect, Finding
from meshproof.core.observations import FailureMode, Observation, gravest
from meshproof.core.records import CaseEnded, Scope
from meshproof.core.results import Case, Cause, NodeVerdict, Status, Suspect, SuspectKind, Verdict
from meshproof.core.text import counted, name_ranks, one_line

_DEFECTS = {
    Defect.UNREACHABLE: "no data gets through",
    Defect.WRONG: "data arrives wrong",
    Defect.SLOW: "slow",
}
_MODES = {
    Defect.UNREACHABLE: FailureMode.UNREACHABLE,
    Defect.WRONG: FailureMode.WRONG_DATA,
    Defect.SLOW: FailureMode.SLOW_DATA,
}
_EXPLAINED = "not shown to be healthy: another node explains the failure"


class Diagnosis:
    def __init__(
        self,
        cases: Sequence[Case],
        parts: Mapping[str, Sequence[CaseEnded]],
        found: Sequence[Incident],
        names: Sequence[str],
        ranks_per_node: int,
        reported: Reported,
    ) -> None:
        self._names, self._ranks_per_node, self._parts = names, ranks_per_node, parts
        self._cases = {case.id: case for case in cases}
        self._open = {
            case.id: case for case in cases if case.status.is_failure
        }  # not yet accounted for
        self._verdicts: dict[int, tuple[NodeVerdict, str]] = {}
        self._own_failures: set[int] = set()  # ranks that failed a case by themselves
        self._corrupt: dict[int, str] = {}  # ranks that make wrong values, and in which case
        self._bad_link = self._bad_node = False  # either may be why any other case failed
        self.suspects: list[Suspect] = []
        self._take_incidents(found)
        self._take_reported_parts(reported)
        self._take_own_evidence()
        self._take_disputes()
        self._take_direct_paths()
        self._take_failures_within_nodes()
        self._take_the_rest(any(incident.kind for incident in found))

    @property
    def cases(self) -> list[Case]:
        return list(self._cases.values())

    def node_verdict(self, node: int, verdict: Verdict, reason: str) -> tuple[NodeVerdict, str]:
        """Only a pass qualifies a node, and only evidence of its own fails one."""
        if verdict is Verdict.FAIL:
            return self._verdicts.get(node, (NodeVerdict.UNTESTED, _EXPLAINED))
        return NodeVerdict.QUALIFIED if verdict is Verdict.PASS else NodeVerdict.UNTESTED, reason

    def _take_incidents(self, found: Sequence[Incident]) -> None:
        for incident in found:
            if incident.kind:
                sure = incident.kind is SuspectKind.NODE
                mode = FailureMode.LOST if sure else FailureMode.UNREACHABLE
                seen = Observation(mode, text=one_line(incident.why))
                self._add_suspect(incident.kind, incident.nodes, (), incident.why, seen, sure)

    def _take_reported_parts(self, reported: Reported) -> None:
        """One suspect for each part, with all that is said of it."""
        said: dict[NamedPart, list[tuple[str, Finding]]] = defaultdict(list)
        gone = set(self._verdicts)  # its peers' adapters give up on a node that is lost
        for case in list(self._open.values()):
            named = reported.parts_of(case, self._parts.get(case.id, ()))
            named = [(part, why) for part, why in named if part.sure or gone.isdisjoint(part.nodes)]
            for part, finding in named:
                said[part].append((case.id, finding))
            if named:
                del self._open[case.id]
                faulty = self._named(sorted({part.nodes[0] for part, _ in named if part.sure}))
                culprits = case.culprits if faulty else ()
                self._cases[case.id] = replace(case, culprits=culprits, faulty_nodes=faulty)
        for number, (part, found) in enumerate(said.items()):
            findings = [finding for _, finding in found]
            seen = Observation(
                FailureMode.HEALTH if part.sure else FailureMode.LIBRARY_ERROR,
                tuple(dict.fromkeys(case for case, _ in found)),
                one_line(describe(findings)),
                permanent=any(finding.permanent for finding in findings),
            )
            why, listed = f"{found[0][0]}: {describe(findings)}", part.sure or number < MOST_LINKS
            self._add_suspect(part.kind, part.nodes, part.ranks, why, seen, part.sure, listed)

    def _take_own_evidence(self) -> None:
        own = [case for case in self._open.values() if case.culprits and not case.relayed]
        self._add_rank_suspects(own, sure=True)
        for case in own:
            del self._open[case.id]
            if case.is_of_devices:
                self._own_failures.update(case.culprits)
                if not case.slow:
                    self._corrupt = dict.fromkeys(case.culprits, case.id) | self._corrupt
        if any(case.slow for case in own):  # a straggler holds up the whole world's training
            self._open = {name: case for name, case in self._open.items() if not case.slow}

    def _take_disputes(self) -> None:
        """One side of a tied vote is wrong, and so explains what else went wrong."""
        for case in self._cases.values():
            if case.disputed and case.status.is_failure:
                self._open.pop(case.id, None)
                nodes, why = self._nodes_of(case.disputed), f"{case.id}: {case.message}"
                seen = Observation(FailureMode.TIED_VOTE, (case.id,), location=case.location)
                self._add_suspect(SuspectKind.NODE, nodes, (), why, seen, False, not self._bad_node)
                self._bad_node = True

    def _take_direct_paths(self) -> None:
        for case in list(self._open.values()):
            paths: dict[Defect, list[Path]] = defaultdict(list)
            for rank, bad in self._bad_paths(case):
                paths[bad.defect] += [(rank, peer) for peer in bad.peers if bad.direct]
            named: set[int] = set()
            located = [self._locate(case, d, each, named) for d, each in paths.items() if each]
            if located and all(located):
                del self._open[case.id]
                self._cases[case.id] = replace(case, culprits=tuple(sorted(named)))

    def _locate(self, case: Case, defect: Defect, paths: list[Path], named: set[int]) -> bool:
        """Adds to `named` the ranks that these paths single out."""
        known = self._own_failures
        met = max(bad.nodes_met for _, bad in self._bad_paths(case))
        locations = locate(paths, len(self._names), self._ranks_per_node, known, met)
        if locations is None:
            return False
        for number, location in enumerate(locations):
            why = f"{case.id}: {_DEFECTS[defect]} {self._where(location)}"
            listed = location.kind is not SuspectKind.LINK or number < MOST_LINKS
            seen, sure = Observation(_MODES[defect], (case.id,)), len(location.nodes) == 1
            self._add_suspect(
                location.kind, location.nodes, location.ranks, why, seen, sure, listed
            )
        hubs = [s for s in locations if s.kind is not SuspectKind.LINK and len(s.nodes) == 1]
        known.update(rank for location in hubs for rank in location.ranks)
        for receiver, sender in paths:
            ends = known & {receiver, sender}
            named |= ends or ({receiver} if defect is Defect.WRONG else set())
            self._bad_link |= not ends and defect is not Defect.SLOW
            if defect is Defect.WRONG:
                self._corrupt = dict.fromkeys(ends, case.id) | self._corrupt
        return True

    def _where(self, location: FaultLocation) -> str:
        if location.kind is SuspectKind.LINK:
            return f"between {name_ranks(location.ranks)}"
        if len(location.nodes) > 1:
            return f"on most of rail {location.ranks[0] % self._ranks_per_node}: is it the switch?"
        return f"between {name_ranks(location.ranks)} and each of {counted(location.peers, 'peer')}"

    def _take_failures_within_nodes(self) -> None:
        """A collective that spans one node takes its wrong values from no other."""
        for case in list(self._open.values()):
            curves = [p.measures.curve for p in self._parts.get(case.id, ()) if p.measures]
            nodes = self._nodes_of(rank for rank, _ in self._bad_paths(case))
            within = any(curve and not curve.across_nodes for curve in curves)
            if within and 0 < len(nodes) < len(self._names):
                self._bad_node = True
                self._set_verdict(nodes, NodeVerdict.FAILED, f"{case.id}: {case.message}")

    def _take_the_rest(self, incident: bool) -> None:
        rest = list(self._open.values())
        relayed = [case for case in rest if case.relayed and not case.cause]
        if self._corrupt:
            ranks = tuple(sorted(self._corrupt))
            also = f"; {name_ranks(ranks)} also failed {self._corrupt[ranks[0]]}"
            for case in relayed:
                self._cases[case.id] = replace(case, culprits=ranks, message=case.message + also)
        elif not self._bad_link:
            self._add_rank_suspects(self._with_sender_named(relayed), sure=False)
        spread = bool(self._corrupt) or self._bad_node
        everyone = range(len(self._names))
        for case in sorted(rest, key=lambda case: case.cause is Cause.SOFTWARE):
            if case.cause or not (self._bad_link or (spread if case.relayed else incident)):
                # The software's fault is no evidence against a node, and none for it.
                is_software = case.cause is Cause.SOFTWARE
                verdict = NodeVerdict.UNTESTED if is_software else NodeVerdict.SUSPECT
                self._set_verdict(everyone, verdict, f"{case.id}: {case.message}")
                return

    def _with_sender_named(self, relayed: list[Case]) -> list[Case]:
        """Known data that goes wrong to or from one rank alone is evidence against that rank."""
        seen = [(rank, bad) for case in relayed for rank, bad in self._bad_paths(case)]
        receivers = {rank for rank, _ in seen}
        senders = {peer for _, bad in seen for peer in bad.peers}
        alone = next((ranks for ranks in (receivers, senders) if len(ranks) == 1), None)
        for case in relayed:
            if case.scope is Scope.LINK and self._bad_paths(case):
                self._cases[case.id] = replace(case, culprits=tuple(alone or ()))
            elif seen:  # it has merely spread from there
                self._cases[case.id] = replace(case, culprits=())
        return [self._cases[case.id] for case in relayed]

    def _bad_paths(self, case: Case) -> list[tuple[int, BadPaths]]:
        parts = self._parts.get(case.id, ()) if case.status is Status.FAILED else ()
        return [(reading.rank, bad) for reading in readings(parts) for bad in reading.paths]

    def _add_rank_suspects(self, cases: Iterable[Case], sure: bool) -> None:
        by_culprits = grouped((case.culprits, case) for case in cases if case.culprits)
        for ranks, (first, *others) in sorted(by_culprits.items(), key=lambda item: -len(item[1])):
            more = f", and {counted(len(others), 'more case')}" if others else ""
            why = f"{first.id}: {first.message}{more}"
            nodes, observed = self._nodes_of(ranks), self._observed([first, *others])
            self.suspects.append(
                Suspect(SuspectKind.RANK, self._named(nodes), ranks, one_line(why), observed)
            )
            self._set_verdict(nodes if sure else (), NodeVerdict.FAILED, why)

    def _observed(self, cases: Sequence[Case]) -> tuple[Observation, ...]:
        """For each of the culprits that these cases share, the failure that says the most."""
        every = [observations.of_culprits(case, self._parts.get(case.id, ())) for case in cases]
        found = []
        for rank in cases[0].culprits:
            node, local_rank = divmod(rank, self._ranks_per_node)
            seen = gravest([each[rank] for each in every])
            found += [replace(seen, node=n, local_rank=local_rank) for n in self._named([node])]
        return tuple(found)

    def _add_suspect(
        self,
        kind: SuspectKind,
        nodes: Sequence[int],
        ranks: tuple[int, ...],
        why: str,
        seen: Observation,
        sure: bool,
        listed: bool = True,
    ) -> None:
        if listed:
            self.suspects.append(Suspect(kind, self._named(nodes), ranks, one_line(why), (seen,)))
        self._set_verdict(nodes, NodeVerdict.FAILED if sure else NodeVerdict.SUSPECT, why)

    def _set_verdict(self, nodes: Iterable[int], verdict: NodeVerdict, why: str) -> None:
        """The first evidence stands, unless later evidence is graver."""
        why = one_line(why)
        for node in nodes:
            before = self._verdicts.get(node)
            if not before or (verdict is NodeVerdict.FAILED and before[0] is not verdict):
                self._verdicts[node] = verdict, why

    def _named(self, nodes: Iterable[int]) -> tuple[str, ...]:
        return tuple(self._names[node] for node in nodes if 0 <= node < len(self._names))

    def _nodes_of(self, ranks: Iterable[int]) -> list[int]:
        nodes = {rank // self._ranks_per_node for rank in ranks}
        return sorted(node for node in nodes if 0 <= node < len(self._names))

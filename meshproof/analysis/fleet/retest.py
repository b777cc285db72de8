"""What a bad node has to pass before a run with `--previous` clears it.

Checks and figures are kept as notes on the node's case, so they last through any number of runs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from meshproof.analysis import baseline, expectation_cases, health
from meshproof.analysis.fleet import previous, speeds
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.fleet.merge import ranks_by_node
from meshproof.core.measurements import METRICS, PAIR
from meshproof.core.results import Case, CaseKind, NodeVerdict, Results, Status, check_of

_NOTE = "to be cleared, it must pass "
_NOT_RUN = "was not run on it. Choose that too, or leave out --previous"


class RetestRequirements:
    def __init__(self, earlier: Results | None) -> None:
        self._owed: dict[str, list[str]] = defaultdict(list)  # checks, and the names of figures
        self._peers: dict[str, list[str]] = defaultdict(list)  # the other ends of its bad links
        proven = previous.proven(earlier)
        self._usual = speeds.SpeedBaseline(
            r for r in (earlier.ranks if earlier else ()) if r.node in proven
        )
        if earlier:
            self._take_checks(earlier)
            self._take_speeds_and_links(earlier)

    def _take_checks(self, earlier: Results) -> None:
        for case in earlier.cases:
            for note in case.notes if case.kind is CaseKind.NODE else ():
                if note.startswith(_NOTE):
                    self._owed[case.name].append(note.removeprefix(_NOTE))
        if not self._owed:  # a plain run leaves no such notes
            failed = _Failures(earlier)
            for node in filter(previous.is_bad, earlier.nodes):
                self._owed[node.name] = failed.checks_of(node.name)

    def _take_speeds_and_links(self, earlier: Results) -> None:
        ranks = ranks_by_node(earlier)
        for node in earlier.nodes:
            if node.verdict is not NodeVerdict.QUALIFIED:  # one that was slow once is `untested`
                self._owed[node.name] += self._usual.shortfalls(ranks.get(node.name, ()))
        doubted = {node.name for node in earlier.nodes if node.verdict is NodeVerdict.SUSPECT}
        for link in filter(doubted.issuperset, previous.bad_links(earlier)):
            for name in link:
                self._peers[name] += (other for other in link if other != name)
                # Two ends by themselves have no other link to hold theirs against.
                self._owed[name] += [PAIR] if self._usual.knows(PAIR) else []

    def unpaid(self, name: str, evidence: FleetEvidence) -> str:
        """A run that leaves out what the node failed says nothing of its repair."""
        passes = evidence.of[name].passes
        for peer in self._peers.get(name, ()):
            at_fault = peer in evidence.of and evidence.fault_of(peer)
            if not (at_fault or any(peer in group_run.nodes for group_run in passes)):
                return f"it has not passed with {peer}, the other end of its link"
        lacks = (
            self._unmeasured(each, name, passes) if each in METRICS else _unrun(each, passes)
            for each in self._owed.get(name, ())
        )
        return next(filter(None, lacks), "")

    def _unmeasured(self, figure: str, name: str, passes: Sequence[GroupRun]) -> str:
        lack = f"the check of its {METRICS[figure].title} {_NOT_RUN}"
        for group_run in passes:
            ranks = [rank for rank in group_run.results.ranks if rank.node == name]
            if any(figure in rank.figures for rank in ranks):
                slow = self._usual.shortfalls(ranks).get(figure)
                if not slow or speeds.is_waived(group_run):
                    return ""
                lack = f"it has not passed at full speed: {slow}"
        return lack

    def notes(self, bad: Sequence[str], evidence: FleetEvidence) -> dict[str, tuple[str, ...]]:
        """For each node that is bad now: what it owed before, and what this run adds."""
        failures = {
            group_run: _Failures(group_run.results)
            for group_run in evidence.group_runs
            if group_run.symptoms
        }

        def owed(name: str) -> Iterator[str]:
            yield from self._owed.get(name, ())
            if name in evidence.of and (charge := evidence.fault_of(name)):
                node_evidence = evidence.of[name]
                doubted = (group_run for group_run, _ in evidence.open_doubts(name))
                for group_run in filter(
                    None, (charge.group_run, *node_evidence.own_failures, *doubted)
                ):
                    yield from failures[group_run].checks_of(name)
                if node_evidence.slow and node_evidence.slow.confirmed:
                    yield node_evidence.slow.figure

        return {name: tuple(_NOTE + each for each in dict.fromkeys(owed(name))) for name in bad}


class _Failures:
    """One run's red cases, by whose they are."""

    def __init__(self, results: Results) -> None:
        node_of = {rank.rank: rank.node for rank in results.ranks}
        self._own: dict[str | None, list[str]] = defaultdict(list)
        self._shared: list[str] = []
        for case in results.check_cases:
            if case.status.red and (case.culprits or case.faulty_nodes) and not case.relayed:
                for name in {*map(node_of.get, case.culprits), *case.faulty_nodes}:
                    self._own[name].append(_check(case))
            elif case.status.red and case.id != baseline.CASE:
                self._shared.append(_check(case))

    def checks_of(self, name: str) -> list[str]:
        """All that it failed by itself, or else the first that it had a part in."""
        return list(self._own.get(name) or self._shared[:1])


def _unrun(check: str, passes: Sequence[GroupRun]) -> str:
    cases = (case for group_run in passes for case in group_run.results.cases)
    ran = (_check(case) for case in cases if case.status is not Status.SKIPPED)
    return "" if check in ran else f"{check} {_NOT_RUN}"


def _check(case: Case) -> str:
    """Only the cases of devices and of health have the same parameters in a world of any size."""
    if case.family == expectation_cases.FAMILY:
        return re.split("[<=>]", case.id)[0]  # the user may correct the figure
    return case.id if case.family in ("device", health.FAMILY) else check_of(case.id)

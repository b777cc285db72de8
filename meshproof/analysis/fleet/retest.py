"""What a bad node has to pass before a run with `--previous` clears it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from meshproof.analysis.fleet import previous, speeds
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.fleet.merge import ranks_by_node
from meshproof.core.measurements import METRICS, PAIR
from meshproof.core.records import Scope
from meshproof.core.results import Case, CaseKind, NodeVerdict, Results, Status, check_of

_NOT_RUN = "was not run on it. Choose that too, or leave out --previous"


class RetestRequirements:
    def __init__(self, earlier: Results | None) -> None:
        self._required: dict[str, list[str]] = defaultdict(list)  # checks, and the names of metrics
        self._peers: dict[str, list[str]] = defaultdict(list)  # the other ends of its bad links
        proven = previous.proven(earlier)
        self._baseline = speeds.SpeedBaseline(
            r for r in (earlier.ranks if earlier else ()) if r.node in proven
        )
        if earlier:
            self._take_checks(earlier)
            self._take_speeds_and_links(earlier)

    def _take_checks(self, earlier: Results) -> None:
        self._required |= {
            node.name: list(node.must_pass) for node in earlier.nodes if node.must_pass
        }
        if not self._required:  # a plain run does not fill `must_pass`
            failed = _Failures(earlier)
            for node in filter(previous.is_bad, earlier.nodes):
                self._required[node.name] = failed.checks_of(node.name)

    def _take_speeds_and_links(self, earlier: Results) -> None:
        ranks = ranks_by_node(earlier)
        for node in earlier.nodes:
            if node.verdict is not NodeVerdict.QUALIFIED:  # one that was slow once is `untested`
                self._required[node.name] += self._baseline.shortfalls(ranks.get(node.name, ()))
        suspect = {node.name for node in earlier.nodes if node.verdict is NodeVerdict.SUSPECT}
        for link in filter(suspect.issuperset, previous.bad_links(earlier)):
            for name in link:
                self._peers[name] += (other for other in link if other != name)
                # Two ends by themselves have no other link to compare theirs with.
                self._required[name] += [PAIR] if self._baseline.knows(PAIR) else []

    def unmet(self, name: str, evidence: FleetEvidence) -> str:
        """A run that leaves out what the node failed says nothing of its repair."""
        passes = evidence.of[name].passes
        for peer in self._peers.get(name, ()):
            at_fault = peer in evidence.of and evidence.fault_of(peer)
            if not (at_fault or any(peer in run.nodes for run in passes)):
                return f"it has not passed with {peer}, the other end of its link"
        lacks = (
            self._unmeasured(each, name, passes) if each in METRICS else _unrun(each, passes)
            for each in self._required.get(name, ())
        )
        return next(filter(None, lacks), "")

    def _unmeasured(self, metric: str, name: str, passes: Sequence[GroupRun]) -> str:
        lack = f"the check of its {METRICS[metric].title} {_NOT_RUN}"
        for run in passes:
            ranks = [rank for rank in run.results.ranks if rank.node == name]
            if any(metric in rank.figures for rank in ranks):
                slow = self._baseline.shortfalls(ranks).get(metric)
                if not slow or speeds.is_waived(run):
                    return ""
                lack = f"it has not passed at full speed: {slow}"
        return lack

    def after(self, bad: Sequence[str], evidence: FleetEvidence) -> dict[str, tuple[str, ...]]:
        """What each bad node must pass next time: all that it had to, and what this run adds."""
        failures = {run: _Failures(run.results) for run in evidence.group_runs if run.symptoms}

        def required(name: str) -> Iterator[str]:
            yield from self._required.get(name, ())
            if name in evidence.of and (fault := evidence.fault_of(name)):
                node = evidence.of[name]
                implicated = (run for run, _ in evidence.unexplained(name))
                for run in filter(None, (fault.run, *node.own_failures, *implicated)):
                    yield from failures[run].checks_of(name)
                if node.slow and node.slow.confirmed:
                    yield node.slow.metric

        return {name: tuple(dict.fromkeys(required(name))) for name in bad}


class _Failures:
    """One run's failed cases, by the node that they point at."""

    def __init__(self, results: Results) -> None:
        node_of = {rank.rank: rank.node for rank in results.ranks}
        self._own: dict[str | None, list[str]] = defaultdict(list)
        self._shared: list[str] = []
        for case in results.check_cases:
            if case.status.is_failure and (case.culprits or case.faulty_nodes) and not case.relayed:
                for name in {*map(node_of.get, case.culprits), *case.faulty_nodes}:
                    self._own[name].append(_check(case))
            elif case.status.is_failure and case.kind is not CaseKind.BASELINE:
                self._shared.append(_check(case))

    def checks_of(self, name: str) -> list[str]:
        """The checks that it failed by itself, or else the first that it had a part in."""
        return list(self._own.get(name) or self._shared[:1])


def _unrun(check: str, passes: Sequence[GroupRun]) -> str:
    cases = (case for run in passes for case in run.results.cases)
    ran = [case for case in cases if case.status is not Status.SKIPPED]
    # The id counts too, since a check may have declared another scope when the node failed it.
    names = {name for case in ran for name in (_check(case), case.id, check_of(case.id))}
    return "" if check in names else f"{check} {_NOT_RUN}"


def _check(case: Case) -> str:
    """Only the cases of devices and of health have the same parameters in a world of any size."""
    if case.kind is CaseKind.EXPECTATION:
        return re.split("[<=>]", case.id)[0]  # the user may correct the value
    return case.id if case.scope in (Scope.DEVICE, Scope.HEALTH) else check_of(case.id)

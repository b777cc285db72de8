"""Each node's verdict. A node qualifies only if it has passed, and nothing speaks against it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from meshproof.analysis.fleet import idle
from meshproof.analysis.fleet.evidence import FleetEvidence, NodeEvidence
from meshproof.analysis.fleet.group_run import LAST_ROUND, GroupRun, brief
from meshproof.analysis.fleet.retest import RetestRequirements
from meshproof.analysis.open_failures import waiver_caveat
from meshproof.core.coverage import Coverage
from meshproof.core.records import Deferral, NodeUnavailable, QualificationStarted
from meshproof.core.results import Node, NodeVerdict, Results, Status
from meshproof.core.text import counted, some_of

ALONE = "ran only alone, so network and speed were not judged"


@dataclass(frozen=True)
class NodeClassifier:
    evidence: FleetEvidence
    asked: QualificationStarted
    unavailable: Mapping[str, NodeUnavailable]
    cut_short: str  # why the rounds were not all run, if they were not
    retest: RetestRequirements
    stale: Collection[str]  # the nodes whose earlier pass does not stand
    origin: Results  # this run's name and start, and what it was asked to cover

    def verdict(self, name: str) -> Node | None:
        """None for a node of the --previous run of which this run has nothing new to say."""
        node = self.evidence.of[name]
        if node.member.defect:
            return self._dated(Node(name, NodeVerdict.FAILED, why=node.member.defect))
        if fault := self.evidence.fault_of(name):
            reached = (fault.run or node.group_runs[0]).coverage_of(name)
            return self._dated(Node(name, fault.verdict, why=fault.why, coverage=reached))
        if node.member.proven and not (name in self.stale and node.group_runs):
            return None
        if why := self._why_untested(node):
            return Node(name, NodeVerdict.UNTESTED, why=why)
        why = "passed " + " and ".join(run.setting(name) for run in node.passes)
        for run in node.group_runs:
            if run.symptoms and (others := self._at_fault(run)):
                why += f"; the failure in round {run.round} is explained by {others}"
        qualified = Node(name, NodeVerdict.QUALIFIED, why=why, coverage=self._coverage(node))
        return self._dated(self._with_caveats(qualified))

    def deferral(self, name: str) -> Deferral | None:
        """With --idle, why a node that nothing speaks against was left without a new verdict."""
        node, away = self.evidence.of[name], self.unavailable.get(name)
        if not self.asked.idle or node.member.defect or self.evidence.fault_of(name):
            return None
        if node.member.obstacle:
            return node.member.deferred
        in_doubt = node.slow or any(run in self.evidence.common for run in node.group_runs)
        if in_doubt or self.cut_short or (away and not away.deferred):
            return None
        lacks_a_peer = self.asked.needs_peers and node.passes and not node.passed_in_company
        if node.passes and node.has_endured(self.asked.duration) and not lacks_a_peer:
            return None
        return idle.gave_way(
            node, away.deferred if away else Deferral.BUSY if lacks_a_peer else None
        )

    def as_partner(self, carried: Node) -> Node:
        """A node that had qualified alone has now met another."""
        node, done = self.evidence.of.get(carried.name), carried.coverage
        if not (node and node.passed_in_company and done) or done.with_peers:
            return carried
        return self._with_caveats(replace(carried, coverage=replace(done, with_peers=True)))

    def _dated(self, node: Node) -> Node:
        """The logs of the first release do not say what a test covered."""
        reached = node.coverage if self.origin.coverage else None
        return replace(node, run=self.origin.run, tested=self.origin.started, coverage=reached)

    def _coverage(self, node: NodeEvidence) -> Coverage:
        """Its longest pass, and what its others add to that."""
        name, asked = node.member.name, self.origin.coverage or Coverage()
        longest = max(node.passes, key=lambda run: run.results.seconds_tested).coverage_of(name)
        return replace(
            longest,
            every_device=longest.every_device or asked.every_device,
            with_peers=node.passed_in_company,
            expect=asked.expect if node.passed_in_company else longest.expect,
        )

    def _with_caveats(self, qualified: Node) -> Node:
        node = self.evidence.of[qualified.name]
        own = (self._caveat(node), waiver_caveat(self.retest.after(qualified.name)))
        deciding = max(reversed(node.passes), key=lambda run: not run.alone)
        return replace(
            qualified,
            caveat=", and ".join(filter(None, own)),
            setup_caveats=(*self.asked.caveats, *deciding.setup_caveats),
        )

    def _why_untested(self, node: NodeEvidence) -> str:
        """Why a node that nothing speaks against has still not qualified."""
        name, runs = node.member.name, node.group_runs
        if node.member.obstacle:
            return node.member.obstacle
        if common := next(filter(None, map(self.evidence.common.get, runs)), None):
            return (
                f"like the other nodes it fails {common.name}: blame the software or the settings"
            )
        if cut := [run for run in runs if not run.whole]:
            return f"the logs of {cut[0].run} are not all there"
        if self.cut_short:
            passed = f"passed {node.passes[0].setting(name)}; " if node.passes else ""
            return passed + brief(self.cut_short)
        if not node.passes:
            return _no_result(name, runs[-1]) if runs else "it was in no group"
        if (away := self.unavailable.get(name)) and not away.deferred:
            return f"{away.why} before the last round"
        for run in _failed_last_rounds(node):
            if self.asked.idle and run.yielded:
                continue
            if name in run.causes or not (run.causes and node.passed_in_company):
                return _no_result(name, run)
        if node.slow:
            return f"{node.slow.why}, and it could not be measured again"
        if not node.has_endured(self.asked.duration):
            return f"it was not under load for the whole {self.asked.duration:g} s"
        if self.asked.needs_peers and not node.passed_in_company:
            return f"it ran only alone, and {some_of(self.asked.needs_peers)} takes two nodes"
        return self.retest.unmet(name)

    def _at_fault(self, run: GroupRun) -> str:
        if len(run.causes) > 4:
            return counted(len(run.causes), "other node")
        return some_of(name for name in sorted(run.causes) if self.evidence.fault_of(name))

    def _caveat(self, node: NodeEvidence) -> str:
        if not node.passed_in_company:
            return ALONE
        for run in _failed_last_rounds(node):
            cases = run.results.cases
            if all(case.status is Status.NOT_RUN for case in cases):
                return (
                    "passed only in small groups: the last round did not start, so neither all "
                    "links nor training in one world were tested"
                )
            unmet = [c.id for c in cases if c.status.is_failure or c.status is Status.NOT_RUN]
            return (
                f"passed {some_of(unmet, 2) or 'all'} only in small groups, not in the last round"
            )
        return ""


def _failed_last_rounds(node: NodeEvidence) -> list[GroupRun]:
    return [run for run in node.group_runs if run.round == LAST_ROUND and not run.passed]


def _no_result(name: str, run: GroupRun) -> str:
    what = "never started" if name in run.unstarted else "no result"
    return f"{what} {run.setting(name)}: {run.why}"

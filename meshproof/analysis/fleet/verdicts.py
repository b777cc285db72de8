"""Each node's verdict, with its evidence. Only passes qualify one, and only with nothing left."""

from collections.abc import Mapping
from dataclasses import dataclass

from meshproof.analysis.fleet.evidence import FleetEvidence, NodeEvidence
from meshproof.analysis.fleet.group_run import LAST_ROUND, GroupRun, brief
from meshproof.analysis.fleet.retest import RetestRequirements
from meshproof.core.records import QualificationStarted
from meshproof.core.results import Node, NodeVerdict, Status
from meshproof.core.text import counted, some_of

ALONE = "ran only alone, so network and speed were not judged"


@dataclass(frozen=True)
class NodeClassifier:
    evidence: FleetEvidence
    asked: QualificationStarted
    withheld: Mapping[str, str]  # from the last round, and why
    cut_short: str  # why the rounds were not all run, if they were not
    retest: RetestRequirements  # of the nodes that the --previous run found bad

    def verdict(self, name: str) -> Node | None:
        """None for a node of the --previous run whose verdict stands."""
        node_evidence = self.evidence.of[name]
        if node_evidence.member.defect:
            return Node(name, NodeVerdict.FAILED, why=node_evidence.member.defect)
        if charge := self.evidence.fault_of(name):
            return Node(name, charge.verdict, why=charge.why)
        if node_evidence.member.proven:
            return None
        if lack := self._lack(node_evidence):
            return Node(name, NodeVerdict.UNTESTED, why=lack)
        why = "passed " + " and ".join(
            group_run.setting(name) for group_run in node_evidence.passes
        )
        for group_run in node_evidence.group_runs:
            if group_run.symptoms and (others := self._at_fault(group_run)):
                why += f"; the failure in round {group_run.round} is explained by {others}"
        return Node(name, NodeVerdict.QUALIFIED, why=why, caveat=self._caveat(node_evidence))

    def _lack(self, node_evidence: NodeEvidence) -> str:
        """Why a node that nothing speaks against has still not qualified."""
        name, group_runs = node_evidence.member.name, node_evidence.group_runs
        if node_evidence.member.obstacle:
            return node_evidence.member.obstacle
        if common := next(filter(None, map(self.evidence.common.get, group_runs)), ""):
            return f"like the other nodes it fails {common}: blame the software or the settings"
        if cut := [group_run for group_run in group_runs if not group_run.whole]:
            return f"the logs of {cut[0].run} are not all there"
        if self.cut_short:
            passed = (
                f"passed {node_evidence.passes[0].setting(name)}; " if node_evidence.passes else ""
            )
            return passed + brief(self.cut_short)
        if not node_evidence.passes:
            return _no_result(name, group_runs[-1]) if group_runs else "it was in no group"
        if name in self.withheld:
            return f"{self.withheld[name]} before the last round"
        for group_run in _spoilt_last_rounds(node_evidence):
            if name in group_run.causes or not (
                group_run.causes and node_evidence.passed_in_company
            ):
                return _no_result(name, group_run)
        if node_evidence.slow:
            return f"{node_evidence.slow.why}, and it could not be measured again"
        if not node_evidence.has_endured(self.asked.duration):
            return f"it was not under load for the whole {self.asked.duration:g} s"
        if self.asked.needs_peers and not node_evidence.passed_in_company:
            return f"it ran only alone, and {some_of(self.asked.needs_peers)} takes two nodes"
        return self.retest.unpaid(name, self.evidence)

    def _at_fault(self, group_run: GroupRun) -> str:
        if len(group_run.causes) > 4:
            return counted(len(group_run.causes), "other node")
        return some_of(name for name in sorted(group_run.causes) if self.evidence.fault_of(name))

    def _caveat(self, node_evidence: NodeEvidence) -> str:
        if not node_evidence.passed_in_company:
            return ALONE
        for group_run in _spoilt_last_rounds(node_evidence):
            cases = group_run.results.cases
            if all(case.status is Status.NOT_RUN for case in cases):
                return (
                    "passed only in small groups: the last round did not start, so neither all "
                    "links nor training in one world were tested"
                )
            unmet = [c.id for c in cases if c.status.red or c.status is Status.NOT_RUN]
            return (
                f"passed {some_of(unmet, 2) or 'all'} only in small groups, not in the last round"
            )
        return ""


def _spoilt_last_rounds(node_evidence: NodeEvidence) -> list[GroupRun]:
    return [
        group_run
        for group_run in node_evidence.group_runs
        if group_run.round == LAST_ROUND and not group_run.passed
    ]


def _no_result(name: str, group_run: GroupRun) -> str:
    what = "never started" if name in group_run.unstarted else "no result"
    return f"{what} {group_run.setting(name)}: {group_run.why}"

"""What the trials so far show against each node, and for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from meshproof.analysis.fleet.common_failures import common_faults
from meshproof.analysis.fleet.group_run import LAST_ROUND, GroupRun, UnattributedFailure
from meshproof.analysis.fleet.speeds import Straggler, slow_nodes
from meshproof.core.records import FleetNode
from meshproof.core.results import NodeVerdict, SuspectKind, Verdict

# In a world no larger, a few bad links or bad peers look just like the one node that they meet.
_SMALL_WORLD = 7


@dataclass(frozen=True)
class NodeFault:
    verdict: NodeVerdict  # failed or suspect
    why: str
    group_run: GroupRun | None = None
    doubt: UnattributedFailure | None = None  # if it is shared with that doubt's other nodes


@dataclass
class NodeEvidence:
    member: FleetNode
    group_runs: list[GroupRun] = field(default_factory=list)
    own_failures: list[GroupRun] = field(default_factory=list)
    doubts: list[tuple[GroupRun, UnattributedFailure]] = field(default_factory=list)
    slow: Straggler | None = None

    @property
    def passes(self) -> list[GroupRun]:
        return [group_run for group_run in self.group_runs if group_run.passed]

    @property
    def passed_in_company(self) -> bool:
        return any(not group_run.alone for group_run in self.passes)

    @property
    def has_bad_device(self) -> bool:
        return any(self.member.name in group_run.with_bad_device for group_run in self.own_failures)

    @property
    def is_proved_guilty(self) -> bool:
        """A device's wrong answer is final. Any other fault must be its own, and not go away."""
        clear = [
            t for t in self.own_failures if len(t.failed_nodes) == 1 or len(t.nodes) > _SMALL_WORLD
        ]
        at_last = any(t.round == LAST_ROUND and len(t.nodes) > _SMALL_WORLD for t in clear)
        once = len(self.own_failures) + len(self.doubts) == 1
        may_be_links = once and any(len(t.nodes) <= _SMALL_WORLD and t.in_network for t in clear)
        lasting = len(self.own_failures) > 1 or at_last or not (self.passes or may_be_links)
        return self.has_bad_device or (bool(clear) and lasting)

    @property
    def is_end_of_a_bad_link(self) -> bool:
        return any(doubt.kind is SuspectKind.LINK for _, doubt in self.doubts)

    @property
    def fails_with_anyone(self) -> bool:
        """It is all that several failures have in common, and it never passed with another."""
        if not self.doubts or self.passed_in_company:
            return False
        # Another node's guilt may have hidden its own fault in the first round.
        failed = [set(t.nodes) for t in self.group_runs if t.symptoms and t.round < LAST_ROUND]
        again = any(group_run.round == 2 for group_run, _ in self.doubts)
        return again and len(failed) > 1 and len(set.intersection(*failed)) == 1

    def has_endured(self, duration: float) -> bool:
        timed = (group_run for group_run in self.group_runs if group_run.timed and group_run.whole)
        return not duration or any(t.passed or t.results.seconds_tested >= duration for t in timed)


class FleetEvidence:
    def __init__(self, members: Sequence[FleetNode], group_runs: Sequence[GroupRun]) -> None:
        kinds = {member.name: member.kind for member in members}
        self.group_runs = group_runs
        self.common = common_faults(group_runs, kinds)
        self.of = {member.name: NodeEvidence(member) for member in members}
        self._passing_kinds = {
            kinds[group_run.nodes[0]] for group_run in group_runs if group_run.passed
        }
        for group_run in group_runs:
            self._file(group_run)
        for name, slow in slow_nodes(group_runs, kinds).items():
            self.of[name].slow = slow
        self._own = {name: c for name, each in self.of.items() if (c := self._own_charge(each))}
        self._explained: dict[int, bool] = {}

    def _file(self, group_run: GroupRun) -> None:
        for name in group_run.nodes:
            self.of[name].group_runs.append(group_run)
        for name in group_run.sick if group_run in self.common else group_run.failed_nodes:
            self.of[name].own_failures.append(group_run)
        if group_run not in self.common:
            for doubt in group_run.doubts:
                for name in doubt.nodes:
                    self.of[name].doubts.append((group_run, doubt))

    def fault_of(self, name: str) -> NodeFault | None:
        """The gravest that stands. A doubt falls only when another of its nodes explains it."""
        node_evidence, own = self.of[name], self._own.get(name)
        slow = node_evidence.slow if node_evidence.slow and node_evidence.slow.confirmed else None
        if slow and not (own and own.verdict is NodeVerdict.FAILED):
            return NodeFault(NodeVerdict.FAILED if slow.own else NodeVerdict.SUSPECT, slow.why)
        if own:
            return own
        for group_run, doubt in self.open_doubts(name):
            why = f"{group_run.setting(name)}: {doubt.why}{_sequel(node_evidence, group_run)}"
            return NodeFault(NodeVerdict.SUSPECT, why, group_run, doubt)
        return None

    def open_doubts(self, name: str) -> list[tuple[GroupRun, UnattributedFailure]]:
        return [each for each in self.of[name].doubts if not self._is_explained(*each)]

    def _is_explained(self, group_run: GroupRun, doubt: UnattributedFailure) -> bool:
        # Every node of the last round had passed before, so no earlier fault explains that one.
        if id(doubt) not in self._explained:
            earlier = group_run.round < LAST_ROUND
            self._explained[id(doubt)] = earlier and not self._own.keys().isdisjoint(doubt.nodes)
        return self._explained[id(doubt)]

    def _own_charge(self, node_evidence: NodeEvidence) -> NodeFault | None:
        name = node_evidence.member.name
        if node_evidence.own_failures:
            guilt = node_evidence.own_failures
            group_run = next((each for each in guilt if name in each.with_bad_device), guilt[-1])
            why = f"{group_run.setting(name)}: {group_run.failed_nodes[name]}"
            if node_evidence.is_proved_guilty:
                return NodeFault(NodeVerdict.FAILED, why, group_run)
            return NodeFault(
                NodeVerdict.SUSPECT, why + _sequel(node_evidence, group_run), group_run
            )
        for group_run, doubt in node_evidence.doubts:
            if group_run.alone and self._convicts(node_evidence, group_run):
                why = f"{group_run.setting(name)}, as it did with others: {doubt.why}"
                return NodeFault(NodeVerdict.FAILED, f"failed {why}", group_run)
        if node_evidence.fails_with_anyone:
            settings = " and ".join(t.setting(name) for t in node_evidence.group_runs if t.symptoms)
            group_run, doubt = node_evidence.doubts[-1]
            in_network = node_evidence.passes or node_evidence.is_end_of_a_bad_link
            hint = ", so look at its network" if in_network else ""
            return NodeFault(
                NodeVerdict.SUSPECT, f"failed {settings}{hint}: {doubt.why}", group_run
            )
        return None

    def _convicts(self, node_evidence: NodeEvidence, alone: GroupRun) -> bool:
        """Alone there is no other node to blame, and like nodes pass, so it is not the software."""
        again = any(not t.alone and t.symptoms & alone.symptoms for t, _ in node_evidence.doubts)
        red = alone.results.verdict is Verdict.FAIL
        return red and again and node_evidence.member.kind in self._passing_kinds


def _sequel(node_evidence: NodeEvidence, group_run: GroupRun) -> str:
    if later := [each for each in node_evidence.passes if each.round > group_run.round]:
        return f"; it did not come back {later[0].setting(node_evidence.member.name)}"
    return ""

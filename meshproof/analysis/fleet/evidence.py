"""What the groups' runs so far show against each node, and for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from meshproof.analysis.fleet.common_failures import common_failures
from meshproof.analysis.fleet.group_run import LAST_ROUND, GroupRun, UnattributedFailure
from meshproof.analysis.fleet.speeds import Straggler, slow_nodes
from meshproof.core.records import FleetNode
from meshproof.core.results import NodeVerdict, SuspectKind, Verdict

# Up to this many nodes, a few bad links or bad peers look like a fault of the node they meet.
_SMALL_WORLD = 7


@dataclass(frozen=True)
class NodeFault:
    verdict: NodeVerdict  # failed or suspect
    why: str
    run: GroupRun | None = None
    shared: UnattributedFailure | None = None  # if other nodes are suspected of it too
    slow: Straggler | None = None
    with_anyone: bool = False  # it fails with every partner


@dataclass
class NodeEvidence:
    member: FleetNode
    group_runs: list[GroupRun] = field(default_factory=list)
    own_failures: list[GroupRun] = field(default_factory=list)
    unattributed: list[tuple[GroupRun, UnattributedFailure]] = field(default_factory=list)
    slow: Straggler | None = None

    @property
    def passes(self) -> list[GroupRun]:
        return [run for run in self.group_runs if run.passed]

    @property
    def passed_in_company(self) -> bool:
        return any(not run.alone for run in self.passes)

    @property
    def has_bad_device(self) -> bool:
        return any(self.member.name in run.with_bad_device for run in self.own_failures)

    @property
    def is_proven_faulty(self) -> bool:
        """A device's wrong answer is final. Any other fault must be its alone, and recur."""
        failures = self.own_failures
        large = [run for run in failures if len(run.nodes) > _SMALL_WORLD]
        singled_out = [run for run in failures if len(run.failed_nodes) == 1]
        at_last = any(run.round == LAST_ROUND for run in large)
        once = len(failures) + len(self.unattributed) == 1
        may_be_links = once and not large and any(run.in_network for run in singled_out)
        lasting = len(failures) > 1 or at_last or not (self.passes or may_be_links)
        return self.has_bad_device or (bool(large or singled_out) and lasting)

    @property
    def is_end_of_a_bad_link(self) -> bool:
        return any(failure.kind is SuspectKind.LINK for _, failure in self.unattributed)

    @property
    def fails_with_anyone(self) -> bool:
        """It is the one node that several failed runs share, and it never passed in a group."""
        if not self.unattributed or self.passed_in_company:
            return False
        # Another node's fault may have hidden its own in the first round.
        failed = [
            set(run.nodes) for run in self.group_runs if run.symptoms and run.round < LAST_ROUND
        ]
        again = any(run.round == 2 for run, _ in self.unattributed)
        return again and len(failed) > 1 and len(set.intersection(*failed)) == 1

    def has_endured(self, duration: float) -> bool:
        """Only a pass counts: a case's first failure hides a later one on another node."""
        return not duration or any(run.timed for run in self.passes)


class FleetEvidence:
    def __init__(self, members: Sequence[FleetNode], runs: Sequence[GroupRun]) -> None:
        kinds = {member.name: member.kind for member in members}
        self.group_runs = runs
        self.common = common_failures(runs, kinds)
        self.of = {member.name: NodeEvidence(member) for member in members}
        self._passing_kinds = {kinds[run.nodes[0]] for run in runs if run.passed}
        for run in runs:
            self._add(run)
        for name, slow in slow_nodes(runs, kinds).items():
            self.of[name].slow = slow
        self._own = {name: c for name, each in self.of.items() if (c := self._own_fault(each))}
        self._explained: dict[int, bool] = {}

    def _add(self, run: GroupRun) -> None:
        for name in run.nodes:
            self.of[name].group_runs.append(run)
        for name in run.sick if run in self.common else run.failed_nodes:
            self.of[name].own_failures.append(run)
        if run not in self.common:
            for failure in run.unattributed:
                for name in failure.nodes:
                    self.of[name].unattributed.append((run, failure))

    def fault_of(self, name: str) -> NodeFault | None:
        """The gravest fault. A shared failure counts until another node's fault explains it."""
        node, own = self.of[name], self._own.get(name)
        slow = node.slow if node.slow and node.slow.confirmed else None
        if slow and not (own and own.verdict is NodeVerdict.FAILED):
            verdict = NodeVerdict.FAILED if slow.own else NodeVerdict.SUSPECT
            return NodeFault(verdict, slow.why, slow=slow)
        if own:
            return own
        for run, failure in self.unexplained(name):
            told = run.names.in_text(failure.why, failure.ranks)
            why = f"{run.setting(name)}: {told}{_later_pass_note(node, run)}"
            return NodeFault(NodeVerdict.SUSPECT, why, run, failure)
        return None

    def unexplained(self, name: str) -> list[tuple[GroupRun, UnattributedFailure]]:
        return [each for each in self.of[name].unattributed if not self._is_explained(*each)]

    def _is_explained(self, run: GroupRun, failure: UnattributedFailure) -> bool:
        # Every node of the last round had passed before, so no earlier fault explains that one.
        if id(failure) not in self._explained:
            has_faulty_node = not self._own.keys().isdisjoint(failure.nodes)
            self._explained[id(failure)] = has_faulty_node and run.round < LAST_ROUND
        return self._explained[id(failure)]

    def _own_fault(self, node: NodeEvidence) -> NodeFault | None:
        name = node.member.name
        if node.own_failures:
            failed = node.own_failures
            run = next((each for each in failed if name in each.with_bad_device), failed[-1])
            why = f"{run.setting(name)}: {_with_device_names(run, name)}"
            if node.is_proven_faulty:
                return NodeFault(NodeVerdict.FAILED, why, run)
            return NodeFault(NodeVerdict.SUSPECT, why + _later_pass_note(node, run), run)
        for run, failure in node.unattributed:
            if run.alone and self._fails_alone_too(node, run):
                told = run.names.in_text(failure.why, ())
                why = f"{run.setting(name)}, as it did with others: {told}"
                return NodeFault(NodeVerdict.FAILED, f"failed {why}", run)
        if node.fails_with_anyone:
            settings = " and ".join(run.setting(name) for run in node.group_runs if run.symptoms)
            run, failure = node.unattributed[-1]
            in_network = node.passes or node.is_end_of_a_bad_link
            hint = ", so look at its network" if in_network else ""
            why = f"failed {settings}{hint}: {run.names.in_text(failure.why, failure.ranks)}"
            return NodeFault(NodeVerdict.SUSPECT, why, run, with_anyone=bool(in_network))
        return None

    def _fails_alone_too(self, node: NodeEvidence, alone: GroupRun) -> bool:
        """Alone, it has no other node to blame. Its peers pass, so it is not the software."""
        again = any(not run.alone and run.symptoms & alone.symptoms for run, _ in node.unattributed)
        failing = alone.results.verdict is Verdict.FAIL
        return failing and again and node.member.kind in self._passing_kinds


def _with_device_names(run: GroupRun, name: str) -> str:
    """Its evidence speaks of ranks by the numbers that they had in their own world."""
    why = run.failed_nodes[name]
    suspect = next((each for each in run.results.suspects if name in each.nodes), None)
    if not suspect:
        return why
    why = run.names.in_text(why, suspect.ranks)
    own = [rank.rank for rank in run.ranks.get(name, ()) if rank.rank in suspect.ranks]
    if len(own) == 1 and suspect.kind is SuspectKind.RANK:
        device = run.names.on_node(own[0])
        return why if device in why else f"{device}: {why}"
    return why


def _later_pass_note(node: NodeEvidence, run: GroupRun) -> str:
    if later := [each for each in node.passes if each.round > run.round]:
        return f"; it did not come back {later[0].setting(node.member.name)}"
    return ""

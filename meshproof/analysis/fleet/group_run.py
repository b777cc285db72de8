"""One group's run, read as evidence about its nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from meshproof.analysis import coverage, health, metrics
from meshproof.analysis.aggregate import aggregate, setup_caveats
from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.incidents import MOST_LINKS, incidents
from meshproof.analysis.open_failures import checks_run
from meshproof.analysis.record_set import RecordSet
from meshproof.core.coverage import Coverage
from meshproof.core.records import (
    RUNNER,
    CaseEnded,
    Deferral,
    End,
    GroupFinished,
    NodeExited,
    NodeStarted,
    Scope,
    StartFailed,
)
from meshproof.core.results import NodeVerdict, Rank, Results, SuspectKind, Verdict, check_of
from meshproof.core.text import counted, one_line, some_of
from meshproof.core.votes import Tally

LAST_ROUND = 3

_LONGEST_WHY = 400


@dataclass(frozen=True, order=True)
class Symptom:
    """What went wrong, in terms that are the same in a world of any size."""

    name: str
    scope: Scope


_NO_CONNECTION = Symptom("the connection between nodes", Scope.LINK)
_NO_START = Symptom("the start of the world", Scope.LINK)


@dataclass(frozen=True)
class UnattributedFailure:
    """A failure that lies in one of these nodes, or in a link between them."""

    nodes: tuple[str, ...]
    kind: SuspectKind
    why: str
    ranks: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class GroupRun:
    run: str
    round: int
    nodes: tuple[str, ...]
    timed: bool
    results: Results
    whole: bool  # its logs are all there
    unstarted: frozenset[str]
    removed: frozenset[str]  # evicted, preempted or deleted
    given_up: bool  # by the runner, as at the start timeout
    start_failed: bool  # the nodes met, and their ranks did not come up
    cut_widely: bool  # more links are cut than a run names, so the rest must not be cleared
    setup_caveats: tuple[str, ...]
    waived_metrics: frozenset[str]  # those that a waived case measured
    finished: GroupFinished
    record_set: RecordSet

    @classmethod
    def of(
        cls, finished: GroupFinished, record_set: RecordSet, tally: Tally | None = None
    ) -> "GroupRun":
        names, end = record_set.node_names(), record_set.first(End, RUNNER)
        started = {each.node for _, each in record_set.every(NodeStarted)}
        found = incidents(record_set)
        removed = {names[n] for each in found if each.removed for n in each.nodes}
        results = aggregate(record_set, tally)
        waived = {case.id for case in results.cases if case.waiver}
        parts = (part for _, part in record_set.every(CaseEnded) if part.case in waived)
        return cls(
            *(finished.run, finished.round, finished.nodes, finished.timed, results),
            whole=record_set.record_count() == finished.records,
            unstarted=frozenset(finished.nodes) - started,
            removed=frozenset(finished.nodes) & removed,
            given_up=bool(end and end.problem),
            start_failed=bool(record_set.any(StartFailed)),
            cut_widely=sum(each.kind is SuspectKind.LINK for each in found) >= MOST_LINKS,
            setup_caveats=tuple(setup_caveats(record_set, tally)),
            waived_metrics=frozenset(m for each in metrics.readings(parts) for m in each.figures),
            finished=finished,
            record_set=record_set,
        )

    @property
    def alone(self) -> bool:
        return len(self.nodes) == 1

    @property
    def started(self) -> frozenset[str]:
        """The nodes that came up, and that nobody took away."""
        return self._members - self.unstarted - self.removed

    @cached_property
    def passed(self) -> bool:
        qualified = self._with_verdict(NodeVerdict.QUALIFIED)
        return self.whole and self.results.verdict is Verdict.PASS and qualified == self.nodes

    @cached_property
    def yielded(self) -> Deferral | None:
        """Whether it gave way to other work, with nothing wrong until then."""
        if self.passed or self.symptoms or not self.whole:
            return None
        if any(each.preempted for each in self.record_set.of(NodeExited, RUNNER)):
            return Deferral.PREEMPTED
        end = self.record_set.first(End, RUNNER)
        return Deferral.BUSY if end and end.nodes_taken else None

    @cached_property
    def has_waived(self) -> bool:
        return any(case.waiver for case in self.results.cases)

    @cached_property
    def ranks(self) -> dict[str, list[Rank]]:
        return self.results.ranks_by_node()

    @cached_property
    def names(self) -> DeviceNames:
        return DeviceNames(self.results.ranks)

    @cached_property
    def checks(self) -> frozenset[str]:
        return checks_run(self.results)

    def coverage_of(self, name: str) -> Coverage:
        asked = self.results.coverage or coverage.presumed(self.results)
        return coverage.reached(asked, self.results, self.ranks.get(name, ()))

    @property
    def why(self) -> str:
        return brief(self.results.reason) if self.whole else "its logs are not all there"

    @cached_property
    def failed_nodes(self) -> dict[str, str]:
        """The nodes that fail on evidence of their own, with that evidence."""
        whys = {node.name: brief(node.why) for node in self.results.nodes}
        failed = {name: whys[name] or self.why for name in self._with_verdict(NodeVerdict.FAILED)}
        # A run that ends before its first case fails no node, though it may know which was lost.
        lost = [each for each in self.results.suspects if each.kind is SuspectKind.NODE]
        named = {each.nodes[0]: brief(each.why) for each in lost if len(each.nodes) == 1}
        return {name: why for name, why in named.items() if name in self._members} | failed

    @cached_property
    def with_bad_device(self) -> frozenset[str]:
        failures = (case for case in self.results.cases if case.status.is_failure)
        cases = (case for case in failures if case.scope is Scope.DEVICE or case.is_of_devices)
        ranks = {rank for case in cases if not case.relayed for rank in case.culprits}
        nodes = (rank.node for rank in self.results.ranks if rank.rank in ranks)
        named = (name for c in self.results.cases if c.status.is_failure for name in c.faulty_nodes)
        return frozenset(self.failed_nodes).intersection((*nodes, *named))

    @cached_property
    def sick(self) -> frozenset[str]:
        """The nodes with a part that its own sensors call faulty. No software explains that."""
        failures = (
            c for c in self.results.cases if c.status.is_failure and c.id != health.DRIVER_CASE
        )
        return frozenset(self.failed_nodes).intersection(
            name for c in failures for name in c.faulty_nodes
        )

    @cached_property
    def unattributed(self) -> tuple[UnattributedFailure, ...]:
        """The failures that the run does not attribute to a failed node."""
        named = tuple(self._named_suspects())
        rest = set(self._with_verdict(NodeVerdict.SUSPECT)).difference(*(d.nodes for d in named))
        broken = self.start_failed or self.results.verdict is Verdict.FAIL
        if rest:
            why = next(node.why for node in self.results.nodes if node.name in rest)
            nodes = tuple(name for name in self.nodes if name in rest or name in self.failed_nodes)
            return (*named, UnattributedFailure(nodes, SuspectKind.NODE, brief(why) or self.why))
        if broken and not (named or self.failed_nodes):
            return (UnattributedFailure(self.nodes, SuspectKind.NODE, self.why),)
        return named

    def _named_suspects(self) -> Iterator[UnattributedFailure]:
        for suspect in self.results.suspects:
            nodes = tuple(name for name in suspect.nodes if name in self._members)
            # Ranks that saw wrong values first may have been sent them.
            pinned = suspect.kind is not SuspectKind.RANK
            if nodes and pinned and self.failed_nodes.keys().isdisjoint(nodes):
                yield UnattributedFailure(nodes, suspect.kind, brief(suspect.why), suspect.ranks)

    @cached_property
    def causes(self) -> frozenset[str]:
        """The nodes that account for all that went wrong. Empty if the evidence cannot say."""
        if not self.whole or self.cut_widely or self.results.signal:
            return frozenset()
        implicated = (name for failure in self.unattributed for name in failure.nodes)
        return frozenset({*self.failed_nodes, *implicated, *self.unstarted, *self.removed})

    @cached_property
    def symptoms(self) -> frozenset[Symptom]:
        failures = (case for case in self.results.cases if case.status.is_failure)
        checks = {
            Symptom(c.id if c.scope is Scope.HEALTH else check_of(c.id), c.scope) for c in failures
        }
        if checks or not (self.unattributed or self.failed_nodes):
            return frozenset(checks)
        on_links = any(failure.kind is SuspectKind.LINK for failure in self.unattributed)
        return frozenset([_NO_CONNECTION if on_links else _NO_START])

    @property
    def in_network(self) -> bool:
        """Whether its links could be why it failed."""
        return not self.alone and any(each.scope is Scope.LINK for each in self.symptoms)

    def setting(self, name: str) -> str:
        """Says in which round a node ran, and with which others."""
        if len(self.nodes) > 4:
            return f"in round {self.round}, among {counted(len(self.nodes), 'node')}"
        others = some_of(other for other in self.nodes if other != name)
        return f"in round {self.round} {f'with {others}' if others else 'alone'}"

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self.nodes)

    def _with_verdict(self, verdict: NodeVerdict) -> tuple[str, ...]:
        found = {node.name for node in self.results.nodes if node.verdict is verdict}
        return tuple(name for name in self.nodes if name in found)


def brief(text: str) -> str:
    """A report holds one of these for each of thousands of nodes."""
    return one_line(text, _LONGEST_WHY)

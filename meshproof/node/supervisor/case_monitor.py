"""Watches one case, or a world's start-up, until all ranks end it or all nodes cut it short."""

import asyncio
import hashlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from meshproof.core.records import AbortReason, Audit, Outcome, RankStatus
from meshproof.node.messages import Report
from meshproof.node.supervisor.coordinator import Coordinator, NodesLost
from meshproof.node.supervisor.world import LocalWorld

# The words that nodes say in a round. Each holds of at least one rank in the world.
RUNNING = "running"
MOVING = "moving"  # not seen to be stuck waiting for others
ADVANCING = "advancing"  # issued a collective since the last look
STEPPED = "stepped"  # finished a step, which starts the clock again
FAILED = "failed"
LEFT = "left"  # an exception took it out of the check, so others may be waiting for it
RAISED = "raised"
UNUSABLE = "unusable"
CRASHED = "crashed"
OVERDUE = "overdue"
ABANDON = "abandon"
EARLY = "early"  # it may not have reached the end of the check
ENDED_AT = "ended at "
GROUPS = "groups "

_TICK = 0.4
_LOOKS = 3  # in a row, before ranks are taken for stuck
_GRACE_AFTER_EXCEPTION = 10  # for the others to raise it too, which clears the first


@dataclass(frozen=True)
class CaseResult:
    words: frozenset[str]
    seconds: float
    outcomes: tuple[Outcome, ...]
    reports: tuple[Report, ...]
    cut: AbortReason | None = None
    advancing: bool = False
    lost: NodesLost | None = None
    audits: tuple[Audit, ...] = ()
    spoiled: bool = False  # its audit left the world unusable

    @property
    def failed(self) -> bool:
        return FAILED in self.words or self.cut is not None

    @property
    def world_is_usable(self) -> bool:
        """Ranks that all raised in one place are still in step with each other."""
        return (
            (RAISED not in self.words or self._agree_on(ENDED_AT))
            and (EARLY not in self.words or self._agree_on(GROUPS))
            and self.words.isdisjoint((UNUSABLE, CRASHED))
            and not (self.cut or self.spoiled)
        )

    def _agree_on(self, topic: str) -> bool:
        return sum(word.startswith(topic) for word in self.words) == 1


class CaseMonitor:
    def __init__(
        self, world: LocalWorld, coordinator: Coordinator, timeout: float, patience: float
    ) -> None:
        self._world, self._coordinator, self._timeout, self._patience = (
            world,
            coordinator,
            timeout,
            patience,
        )
        self._started = self._stepped_at = time.monotonic()
        self._steps = self._count_steps()
        self._raised_at: float | None = None

    async def run(self) -> CaseResult:
        words: frozenset[str] = frozenset()
        stuck_rounds = overdue_rounds = 0
        advancing = False
        while True:
            await self._world.until(self._settled, _TICK)
            motion = await self._motion() if words & {LEFT, OVERDUE} else {MOVING}
            told = self._so_far()  # a rank that dies during the round is news for later
            try:
                words = await self._coordinator.agree(*motion, *self._state())
            except NodesLost as lost:
                await self._world.look(self._patience)
                return replace(await self._cut(words, AbortReason.LOST), lost=lost)
            if RUNNING not in words and overdue_rounds and FAILED not in words:
                return replace(told, words=words, cut=AbortReason.OVERDUE, advancing=True)
            if RUNNING not in words:
                return replace(told, words=words)
            if STEPPED in words and not overdue_rounds:
                self._stepped_at = time.monotonic()
            stuck_rounds = 0 if MOVING in words else stuck_rounds + 1
            overdue_rounds += OVERDUE in words
            advancing |= OVERDUE in words and ADVANCING in words
            if words & {CRASHED, ABANDON} or (LEFT in words and stuck_rounds >= _LOOKS - 1):
                await self._world.look(self._patience)
                return await self._cut(words, AbortReason.ABANDONED)
            if overdue_rounds > _LOOKS:
                return replace(await self._cut(words, AbortReason.OVERDUE), advancing=advancing)

    def _count_steps(self) -> int:
        return sum(rank.steps for rank in self._world.ranks)

    def _settled(self) -> bool:
        ranks = self._world.ranks
        return any(rank.death for rank in ranks) or not any(rank.running for rank in ranks)

    async def _motion(self) -> set[str]:
        before = {rank.number: rank.seen for rank in self._world.ranks}
        await self._world.look(self._patience)
        words = set()
        for rank in self._world.ranks:
            earlier, now = before[rank.number], rank.seen
            if rank.running and not (now and now.victim and now == earlier):
                words.add(MOVING)
            if rank.running and earlier and now and earlier.issued and now.issued:
                words.update([ADVANCING] if earlier.issued != now.issued else [])
        return words

    def _state(self) -> Iterator[str]:
        now, before = time.monotonic(), self._steps
        self._steps = self._count_steps()
        if self._steps != before:
            yield STEPPED
        for rank in self._world.ranks:
            if rank.death:
                yield from (CRASHED, FAILED)
            elif rank.report:
                yield from _words_of(rank.report)
                if rank.report.outcome.ending is RankStatus.RAISED:
                    self._raised_at = self._raised_at or now
            else:
                yield RUNNING
                if now - self._stepped_at > self._timeout and self._steps == before:
                    yield OVERDUE
        if self._raised_at and now - self._raised_at > _GRACE_AFTER_EXCEPTION:
            yield ABANDON

    def _so_far(self) -> CaseResult:
        ranks = self._world.ranks
        return CaseResult(
            frozenset(),
            seconds=round(time.monotonic() - self._started, 3),
            outcomes=_grouped(rank.outcome() for rank in ranks),
            reports=tuple(rank.report for rank in ranks if rank.report),
        )

    async def _cut(self, words: frozenset[str], cut: AbortReason) -> CaseResult:
        outcomes = await asyncio.gather(*(rank.last_outcome() for rank in self._world.ranks))
        # No node may end its ranks while another still looks at its own.
        if cut is not AbortReason.LOST:
            try:
                await self._coordinator.agree()
            except NodesLost as lost:
                return replace(
                    self._so_far(), outcomes=_grouped(outcomes), cut=AbortReason.LOST, lost=lost
                )
        return replace(self._so_far(), words=words, outcomes=_grouped(outcomes), cut=cut)


def _words_of(report: Report) -> Iterator[str]:
    ending = report.outcome.ending
    yield ENDED_AT + hashlib.sha256(report.left_at.encode(errors="replace")).hexdigest()[:8]
    yield f"{GROUPS}{report.groups}"
    if ending is not RankStatus.PASSED:
        yield EARLY
    if ending.is_reported_fault:
        yield FAILED
        if report.left_at:
            yield LEFT
    if ending is not RankStatus.FAILED and report.left_at:
        yield RAISED
    if report.unusable:
        yield UNUSABLE


def _grouped(outcomes: Iterable[Outcome]) -> tuple[Outcome, ...]:
    """One outcome for all ranks that saw the same."""
    groups: dict[str, Outcome] = {}
    for outcome in outcomes:
        key = repr(replace(outcome, ranks=()))
        earlier = groups[key].ranks if key in groups else ()
        groups[key] = replace(outcome, ranks=earlier + outcome.ranks)
    return tuple(groups.values())

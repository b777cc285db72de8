"""Finds the pairs that are far slower than their peer group, also when measured again alone."""

from collections.abc import Sequence
from typing import Any

from meshproof.core import stragglers
from meshproof.core.measurements import BadPaths, Defect
from meshproof.core.text import name_ranks
from meshproof.testing.hardware import schedule
from meshproof.testing.hardware.fabric import Fabric
from meshproof.testing.hardware.pairs import BY_NVLINK, PairSweep
from meshproof.testing.hardware.schedule import Pair, ends_of

_WIDER = 1.25  # the first measurement only nominates
_MOST_BATCHES = 8


class SlowPairs:
    """Every rank goes through the same decisions, and knows their outcomes."""

    def __init__(self, fabric: Fabric, sweep: PairSweep) -> None:
        self._sweep, self._share = sweep, fabric.load_profile.slow_link
        self._attempts = fabric.load_profile.pair_attempts
        self._world, self._evidence, self._store_exchange = (
            fabric.world,
            fabric.evidence,
            fabric.store_exchange,
        )
        self._typical: dict[str, Pair] = {}  # of each kind, a typical pair
        self._slow: list[Pair] = []
        self._tried: set[tuple[int, ...]] = set()
        self._hubs: set[int] = set()  # slow to most peers, which need not each be tried again

    def find(self) -> None:
        suspects = self._suspects()
        for batch in range(_MOST_BATCHES + 1):
            left = [pair for pair in suspects if self._is_open(pair)]
            slowest = sorted(left, key=lambda pair: pair.bandwidth)[: schedule.MOST_PER_RANK]
            hubs, chosen = self._store_exchange.decide(
                [self._is_hub(suspects), slowest], self._choose
            )
            self._hubs.update(hubs)
            again = _joined([chosen])
            if again and batch == _MOST_BATCHES:
                self._evidence.note(
                    "some pairs were slow while all ran at once, and there were too many to "
                    "measure each again alone: is the fabric oversubscribed?"
                )
            if not again or batch == _MOST_BATCHES:
                break
            self._tried.update(map(ends_of, again))
            for attempt in range(self._attempts):
                again = self._still_slow(again, f"again{batch}.{attempt}") if again else []
            self._slow += again
        self._report(suspects)

    def _suspects(self) -> list[Pair]:
        pairs, alone = list(self._sweep.pairs.values()), self._world.nodes == 1
        own = schedule.typical_pairs(pairs)
        if alone and pairs:
            # One machine's links may differ by design, but each device has some of the best of its
            # kind. Bridges may join only some devices.
            pairs = [pair for pair in pairs if pair.like == BY_NVLINK] or pairs
            own = [max(pairs, key=lambda pair: pair.bandwidth)]
        typical = self._store_exchange.decide(
            own, lambda every: schedule.typical_pairs(_joined(every))
        )
        self._typical = {pair.like: pair for pair in _joined([typical])}
        suspects = [pair for pair in pairs if self._share_of(pair) < _WIDER * self._share]
        return [] if alone and len(suspects) < len(pairs) else suspects

    def _share_of(self, pair: Pair) -> float:
        return pair.bandwidth / self._typical[pair.like].bandwidth

    def _is_open(self, pair: Pair) -> bool:
        return ends_of(pair) not in self._tried and self._hubs.isdisjoint(pair[:2])

    def _own_slow(self) -> list[Pair]:
        return [pair for pair in self._slow if self._world.rank in pair[:2]]

    def _is_hub(self, suspects: list[Pair]) -> bool:
        """Its typical pair is slow, and each that was measured again was so again."""
        tried = sum(self._world.rank in ends for ends in self._tried)
        if not suspects or len(self._own_slow()) != tried or tried < 2:
            return False
        across = self._sweep.across(suspects[0].other)
        alike = [p for peer, p in self._sweep.pairs.items() if self._sweep.across(peer) == across]
        shares = [self._share_of(pair) for pair in alike if pair.like in self._typical]
        return stragglers.typical(shares) < self._share

    def _choose(self, every: list[Any]) -> tuple[list[int], list[Pair]]:
        hubs = {rank for rank, (is_hub, _) in enumerate(every) if is_hub}
        offered = _joined([slowest for _, slowest in every])
        left = [pair for pair in offered if hubs.isdisjoint(pair[:2])]
        # With none left, the ranks may only have offered their pairs with a new hub.
        pairs = left or offered[:1]
        return sorted(hubs), schedule.to_measure_again(pairs, self._typical)

    def _still_slow(self, pairs: list[Pair], topic: str) -> list[Pair]:
        """One at a time, after a typical pair of each kind, which keeps its best metric."""
        me, measured = self._world.rank, []
        turns = [*dict.fromkeys(self._typical[pair.like] for pair in pairs), *pairs]
        for turn, pair in enumerate(turns):
            if me in pair[:2]:
                if turn:
                    self._store_exchange.read(f"{topic}/done{turn - 1}")
                measured += self._sweep.meet(pair.one + pair.other - me, f"{topic}-{turn}")
                self._store_exchange.post(f"{topic}/done{turn}")
        every = _joined([self._store_exchange.decide(measured, _joined)])
        now = {ends_of(p): p for p in sorted(every, key=lambda p: -p.bandwidth)}  # its slower end
        for like, pair in self._typical.items():
            again = now.get(ends_of(pair), pair)
            self._typical[like] = max(pair, again, key=lambda each: each.bandwidth)
        latest = (now.get(ends_of(pair), pair) for pair in pairs)
        return [pair for pair in latest if self._share_of(pair) < self._share]

    def _report(self, suspects: list[Pair]) -> None:
        me, own = self._world.rank, self._own_slow()
        if own:
            peers = {pair.one + pair.other - me for pair in own}
            peers.update(pair.other for pair in suspects if me in self._hubs)
            self._evidence.paths.append(BadPaths(Defect.SLOW, tuple(sorted(peers))))
            message = (
                f"slow to {name_ranks(peers)}: {own[0].bandwidth:.3g} GB/s, where like pairs have "
                f"{self._typical[own[0].like].bandwidth:.3g}, also when measured again alone"
            )
            self._evidence.require(False, message)


def _joined(lists: Sequence[Sequence[Sequence[Any]]]) -> list[Pair]:
    """Pairs come back from the store as plain lists."""
    return [Pair(*pair) for pairs in lists for pair in pairs]

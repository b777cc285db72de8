"""Who meets whom in the pair sweep, and which pairs are measured again. Pure."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshproof.core import stragglers
from meshproof.core.grouping import grouped

MOST_PER_RANK, _MOST_PAIRS = 3, 64  # in one batch of second measurements


class Pair(NamedTuple):
    one: int
    other: int
    like: str  # pairs of one kind should be equally fast
    bandwidth: float


def partners(member: int, count: int, most: int | None = None) -> Iterator[int | None]:
    """A round robin: in each round the pairs are disjoint. None is a round off.

    `most` rounds are chosen so that a member's partners lie far apart, and so in different racks.
    """
    rounds = count - 1 + count % 2
    apart = max(1, rounds // (2 * most)) if most else 1
    for number in range(0, rounds if count > 1 else 0, apart)[:most]:
        partner = (2 * number - member) % rounds
        if member == rounds:
            yield number
        elif partner == member:
            yield rounds if rounds < count else None
        else:
            yield partner


def typical_pairs(pairs: Sequence[Pair]) -> list[Pair]:
    """Of each kind, the pair whose bandwidth is the typical one."""
    kinds = grouped((pair.like, pair) for pair in pairs)
    middles = {
        like: stragglers.typical([p.bandwidth for p in every]) for like, every in kinds.items()
    }
    return [next(p for p in every if p.bandwidth == middles[like]) for like, every in kinds.items()]


def to_measure_again(suspects: Sequence[Pair], yardsticks: dict[str, Pair]) -> list[Pair]:
    """The slowest, but only a few of each rank's."""
    chosen: dict[tuple[int, ...], Pair] = {}
    times: Counter[int] = Counter()
    for pair in sorted(suspects, key=lambda p: p.bandwidth / yardsticks[p.like].bandwidth):
        ends = ends_of(pair)
        room = len(chosen) < _MOST_PAIRS and all(times[end] < MOST_PER_RANK for end in ends)
        if room and ends not in chosen:
            chosen[ends] = pair
            times.update(ends)
    return list(chosen.values())


def ends_of(pair: Pair) -> tuple[int, ...]:
    return tuple(sorted(pair[:2]))

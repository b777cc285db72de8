"""Who is right, where peers first differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from meshproof.core.grouping import grouped
from meshproof.core.votes import Standing
from meshproof.testing.sdc.float64 import Doubt

# Of the peers, which must all vary from run to run before that is put down to the operation.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Testimony:
    """One rank's account of the first output that its peers disagree on."""

    rank: int
    digest: int | None  # None if it never got there
    steady: bool  # its repeats gave the same digests, up to and including this one
    rounds_variously: bool  # they first differed here, and only as sums in another order do


def sides(testimonies: Sequence[Testimony]) -> list[list[int]]:
    """The ranks that gave each digest, the most numerous first."""
    by_digest = grouped((each.digest, each.rank) for each in testimonies)
    return sorted(by_digest.values(), key=lambda ranks: (-len(ranks), ranks))


def is_nondeterministic(testimonies: Sequence[Testimony]) -> bool:
    """A flaky device varies while its peers are steady, so it cannot bring this about."""
    varying = sum(each.rounds_variously for each in testimonies)
    return varying > 1 and varying >= _NEARLY_ALL * len(testimonies)


def rule(testimonies: Sequence[Testimony], doubts: Mapping[int, Doubt]) -> dict[int, Standing]:
    """The ranks that lose. `doubts` are those that each rank's own host has of its result."""
    every = sides(testimonies)
    unsteady = {each.rank for each in testimonies if not each.steady}

    def doubted(doubt: Doubt) -> list[int]:
        found = [side for side in every if any(doubts.get(rank) == doubt for rank in side)]
        return [rank for side in found for rank in side] if len(found) < len(every) else []

    if wrong := doubted(Doubt.WRONG):
        return dict.fromkeys(wrong, Standing.WRONG)
    if 2 * len(every[0]) > len(testimonies):
        losers = [rank for side in every[1:] for rank in side]
    elif 0 < len(unsteady) < len(testimonies):
        losers = sorted(unsteady)
    elif not (losers := doubted(Doubt.LESS_EXACT)):
        return dict.fromkeys((each.rank for each in testimonies), Standing.UNDECIDED)
    return {rank: Standing.UNSTEADY if rank in unsteady else Standing.OUTVOTED for rank in losers}

"""Finds the devices that have lost speed, against both their own past and their peers.

Each reading is taken as a share of what like devices had at that time with the same software, so
an upgrade that moves the whole fleet is no device's drift.
"""

import operator
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from meshproof.core.grouping import grouped
from meshproof.core.measurements import HOST, PAIR, PEER
from meshproof.core.stragglers import scatter

OF_ITS_SLOT = (HOST, PEER, PAIR)  # the other metrics are a device's own, a node's or a world's
WINDOW = 5  # readings, at the start and at the end
LEAST_LOSS = 0.05

_OF_PEERS_SCATTER = 5  # standard deviations
_OF_OWN_SCATTER = 3.0  # in median steps from one reading to the next
_ENOUGH_NODES = 3  # to be peers by themselves
_NEAR = 3 * 86400


@dataclass(frozen=True)
class Level:
    """What the like devices of one run measured."""

    time: float
    nodes: int
    medians: Mapping[str, float]


class Series(NamedTuple):
    """One metric of one device, in like tests. Only the readings at both ends need be there."""

    node: str
    local_rank: int
    metric: str
    work: int  # the same for the same model, profile and sizes
    # Each of these has an item for each reading, the oldest first.
    times: Sequence[str]
    conditions: Sequence[int]  # the same for the same software and length of test
    values: Sequence[float]
    peers: Sequence[float]

    def joined(self, other: "Series") -> "Series":
        readings = sorted((*zip(*self[4:], strict=True), *zip(*other[4:], strict=True)))
        return Series(*self[:4], *zip(*readings, strict=True))


def peers_of(levels: Sequence[Level]) -> list[Mapping[str, float]]:
    """For each of these like runs. One of a node or two borrows the peers of the days around it."""
    by_day = grouped((level.time // _NEAR, level) for level in levels)

    def pooled(level: Level) -> Mapping[str, float]:
        around = (each for step in (-1, 0, 1) for each in by_day[level.time // _NEAR + step])
        near = [each for each in around if abs(each.time - level.time) <= _NEAR]
        return {metric: _weighted_median(metric, near) for metric in level.medians}

    return [each.medians if each.nodes >= _ENOUGH_NODES else pooled(each) for each in levels]


def _weighted_median(metric: str, levels: Iterable[Level]) -> float:
    measured = (level for level in levels if metric in level.medians)
    return statistics.median(v for each in measured for v in [each.medians[metric]] * each.nodes)


def drifting(every: Iterable[Series]) -> Iterator[tuple[Series, float]]:
    """Each with its loss. A device is judged in the kind of test that it had last and enough of."""
    latest: dict[tuple[str, int, str], Series] = {}
    for series in every:
        if len(series.times) >= 2 * WINDOW:
            other = latest.setdefault(series[:3], series)
            if other.times[-1] < series.times[-1]:
                latest[series[:3]] = series
    alike = defaultdict(list)
    for series in latest.values():
        before, now = ends(_shares(series))
        alike[series.work, series.metric].append((series, 1 - now / before))
    for found in alike.values():
        losses = [loss for _, loss in found]
        usual = statistics.median_low(losses)
        least = max(LEAST_LOSS, usual + _OF_PEERS_SCATTER * scatter(losses, usual))
        yield from (each for each in found if each[1] > least and _is_no_noise(*each))


def ends(values: Sequence[float]) -> tuple[float, float]:
    """The medians of the first readings and of the latest."""
    return sorted(values[:WINDOW])[WINDOW // 2], sorted(values[-WINDOW:])[WINDOW // 2]


def _is_no_noise(series: Series, loss: float) -> bool:
    before, now = ends(series.values)
    # Peers that only seem faster, as when other nodes happen to be tested, prove nothing.
    same_software = len({*series.conditions[:WINDOW], *series.conditions[-WINDOW:]}) == 1
    if same_software and now > before * (1 - loss / 2):
        return False
    shares = _shares(series)
    steps = [abs(a - b) for end in (shares[:WINDOW], shares[-WINDOW:]) for a, b in pairwise(end)]
    return loss * ends(shares)[0] > _OF_OWN_SCATTER * statistics.median(steps)


def _shares(series: Series) -> list[float]:
    return list(map(operator.truediv, series.values, series.peers))

"""Figures over time, laid out for SVG."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property

from meshproof.analysis.history.drift import Series
from meshproof.analysis.history.overview import Trends
from meshproof.core.measurements import METRICS
from meshproof.core.results import NodeVerdict
from meshproof.core.times import unix_time
from meshproof.reports.html.curves import HEIGHT, WIDTH, round_step

PEERS = "median of like devices"

_DAY = 86400
_MOST_FLEET_CHARTS = 8

Points = Sequence[tuple[float, float]]  # a time in seconds, and a value


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: str
    lines: Mapping[str, Points]

    @cached_property
    def value_ticks(self) -> list[float]:
        """Over a fifth of the highest value at least, so that noise looks as small as it is."""
        values = [value for points in self.lines.values() for _, value in points]
        least, most = min(*values, 0.85 * max(values)), 1.05 * max(values)
        step = round_step(most - least)
        return [n * step for n in range(math.floor(least / step), math.ceil(most / step) + 1)]

    @cached_property
    def date_ticks(self) -> dict[str, float]:
        first, last = self._span
        times = (first + (last - first) * n / 3 for n in range(4))
        shape = "%Y-%m-%d" if last - first > 3 * _DAY else "%m-%d %H:%M"
        return {datetime.fromtimestamp(t, timezone.utc).strftime(shape): self.x(t) for t in times}

    @cached_property
    def _span(self) -> tuple[float, float]:
        times = [time for points in self.lines.values() for time, _ in points]
        return min(times), max(times)

    def x(self, time: float) -> float:
        first, last = self._span
        return round(WIDTH * ((time - first) / (last - first) if last > first else 0.5), 1)

    def y(self, value: float) -> float:
        least, most = self.value_ticks[0], self.value_ticks[-1]
        return round(HEIGHT * (most - value) / (most - least), 1)

    def points(self, line: str) -> list[str]:
        return [f"{self.x(time)},{self.y(value)}" for time, value in self.lines[line]]


def of_devices(trends: Trends) -> Iterator[Chart]:
    """One for each node and metric, of the kind of test that it has had most often."""
    alike: dict[tuple[str, str], dict[int, dict[str, Series]]] = defaultdict(dict)
    for part, series in sorted(trends.series, key=lambda each: list(METRICS).index(each[1].metric)):
        alike[series.node, series.metric].setdefault(series.work, {})[part] = series
    for (node, metric), kinds in alike.items():
        parts = max(kinds.values(), key=lambda each: sum(len(s.times) for s in each.values()))
        lines = {part: _points(each.times, each.values) for part, each in parts.items()}
        peers = dict(point for s in parts.values() for point in _points(s.times, s.peers))
        yield Chart(node, _subtitle(metric), lines | {PEERS: sorted(peers.items())})


def of_fleet(trends: Trends) -> Iterator[Chart]:
    commonest = sorted(trends.medians.items(), key=lambda item: -len(item[1]))
    for (metric, kind), medians in commonest[:_MOST_FLEET_CHARTS]:
        yield Chart(kind, _subtitle(metric), {PEERS: _points(*zip(*medians, strict=True))})


def strips(trends: Trends) -> dict[str, dict[NodeVerdict, str]]:
    """For each node and verdict, a path with a stroke at each of the latest runs that gave it."""
    times = sorted({time for verdicts in trends.recent.values() for time, _ in verdicts})
    strokes = {time: f"M{4 * number + 2} 0v12" for number, time in enumerate(times)}
    found: dict[str, dict[NodeVerdict, str]] = {}
    for node, verdicts in trends.recent.items():
        paths = found[node] = defaultdict(str)
        for time, verdict in verdicts:
            paths[verdict] += strokes[time]
    return found


def _subtitle(metric: str) -> str:
    return f"{METRICS[metric].title} in {METRICS[metric].unit}"


def _points(times: Sequence[str], values: Sequence[float]) -> Points:
    return [(unix_time(t), v) for t, v in zip(times, values, strict=True)]

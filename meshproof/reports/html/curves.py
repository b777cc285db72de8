"""Bus bandwidth by message size, laid out for SVG."""

import math
from dataclasses import dataclass

from meshproof.core.results import Results

WIDTH, HEIGHT = 440, 200
_MOST_SIZE_TICKS = 6
_MOST_CURVES = 8


@dataclass(frozen=True)
class Chart:
    title: str
    series: dict[str, dict[int, float]]  # by collective and size

    @property
    def sizes(self) -> list[int]:
        return sorted({size for points in self.series.values() for size in points})

    @property
    def size_ticks(self) -> list[int]:
        sizes = self.sizes
        return sizes[:: -math.ceil(len(sizes) / _MOST_SIZE_TICKS)]

    @property
    def bandwidth_ticks(self) -> list[float]:
        return ticks_to(max(max(points.values()) for points in self.series.values()))

    def x(self, size: int) -> float:
        least, most = (math.log2(self.sizes[end]) for end in (0, -1))
        share = (math.log2(size) - least) / (most - least) if most > least else 0.5
        return round(WIDTH * share, 1)

    def y(self, bandwidth: float) -> float:
        return round(HEIGHT * (1 - bandwidth / self.bandwidth_ticks[-1]), 1)


def ticks_to(most: float) -> list[float]:
    """From 0, in round steps."""
    step = round_step(most := max(1e-9, most))
    return [step * n for n in range(math.ceil(most / step) + 1)]


def round_step(span: float) -> float:
    """One that covers the span in about five."""
    decade = 10.0 ** math.floor(math.log10(span / 5))
    return next(decade * m for m in (1, 2, 5, 10, 20) if decade * m >= span / 5)


def of(results: Results) -> list[Chart]:
    charts = []
    for across, title in ((False, "Within nodes"), (True, "Across nodes")):
        series: dict[str, dict[int, float]] = {}
        for curve in results.curves:
            points = {s: b for s, b in zip(curve.sizes, curve.bandwidths, strict=False) if s > 0}
            if curve.across_nodes is across and points and len(series) < _MOST_CURVES:
                series[curve.collective] = points
        charts += [Chart(title, series)] if series else []
    return charts

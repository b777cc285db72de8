"""How each metric is spread over the ranks."""

import statistics
from collections import Counter
from dataclasses import dataclass

from meshproof.core.measurements import METRICS, Metric
from meshproof.core.results import Rank, Results

_BINS = 50


@dataclass(frozen=True)
class Spread:
    quantity: Metric
    slowest: Rank
    least: float
    median: float
    most: float
    bins: dict[int, float]  # by percent of the fastest: a bar's height, from 0 to 1


def of(results: Results) -> dict[str, Spread]:
    measured = {name: [rank for rank in results.ranks if name in rank.figures] for name in METRICS}
    return {name: _spread(name, ranks) for name, ranks in measured.items() if ranks}


def _spread(name: str, ranks: list[Rank]) -> Spread:
    values = [rank.figures[name] for rank in ranks]
    most = max(values)
    counts = Counter(round(max(v, 0) / most * _BINS) if most > 0 else 0 for v in values)
    fullest = max(counts.values())
    # One device among thousands must still be seen.
    bins = {100 * at // _BINS: 0.3 + 0.7 * count / fullest for at, count in counts.items()}
    ordered = METRICS[name].worst_first(values)
    slowest = ranks[values.index(ordered[0])]
    return Spread(METRICS[name], slowest, ordered[0], statistics.median(values), ordered[-1], bins)

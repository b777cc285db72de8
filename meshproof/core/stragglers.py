"""When a figure is far below those of its like peers. The ranks and the fold share the rule."""

import statistics
from collections.abc import Sequence

# The share of its like peers' figure under which one is slow. Ranks on a CPU share cores.
ON_CPU, OF_DEVICES, OF_LINKS = 0.4, 0.75, 0.7
OF_HOST_LINKS = 0.6  # memory on the far socket costs up to a third, and half the lanes a half
ALWAYS_SLOW = 1 / 3  # of the typical figure, however widely the peers scatter
_DEVIATIONS = 3 * 1.4826  # three standard deviations, in median absolute deviations


def typical(figures: Sequence[float]) -> float:
    """Of two, the faster: hardware fails by being slow."""
    return statistics.median_high(figures)


def slow_limit(figures: Sequence[float], share: float) -> float:
    """Under `share` of the typical figure, and outside the peers' own scatter."""
    middle = typical(figures)
    scatter = statistics.median_low(abs(figure - middle) for figure in figures)
    return min(share * middle, max(middle - _DEVIATIONS * scatter, ALWAYS_SLOW * middle))


def rounded(figure: float) -> float:
    return float(f"{figure:.3g}")

"""When a value is far below those of its peer group. The ranks and the runner share the rule."""

import statistics
from collections.abc import Sequence

# A straggler is below this share of its peers' value. Ranks on a CPU share cores.
ON_CPU, OF_DEVICES, OF_LINKS = 0.4, 0.75, 0.7
OF_CPUS_OWN_TIME = 0.7  # where the time that other work had the core is left out
OF_HOST_LINKS = 0.6  # memory on the far socket costs up to a third, and half the lanes a half
ALWAYS_SLOW = 1 / 3  # of the typical value, however widely the peers scatter
_DEVIATIONS = 3


def typical(values: Sequence[float]) -> float:
    """The median. Of two it takes the faster, since hardware fails by being slow."""
    return statistics.median_high(values)


def scatter(values: Sequence[float], middle: float) -> float:
    """The standard deviation, by the median absolute one, which a few stragglers do not move."""
    return 1.4826 * statistics.median_low(abs(value - middle) for value in values)


def slow_limit(values: Sequence[float], share: float) -> float:
    """A straggler is under `share` of the typical value, and outside its peers' scatter."""
    middle = typical(values)
    within_scatter = middle - _DEVIATIONS * scatter(values, middle)
    return min(share * middle, max(within_scatter, ALWAYS_SLOW * middle))


def rounded(value: float) -> float:
    return float(f"{value:.3g}")

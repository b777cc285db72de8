"""When a node was last tested, which a run that only carries its verdict does not change."""

import math

from meshproof.core import legacy
from meshproof.core.results import Node, NodeVerdict, Results
from meshproof.core.times import unix_time

_CLOCKS_DIFFER = 24 * 3600  # seconds, at most


def last_tested(node: Node, results: Results) -> float:
    """The start of the latest run that gave it a verdict, in Unix time. 0 if none is known."""
    times = [node.tested, *(earlier.tested for earlier in node.history)]
    undated = node.verdict is not NodeVerdict.UNTESTED and not node.run  # as in the first release
    if undated and not node.carried_from and not legacy.took_over_passes(results.caveats):
        times.append(results.started)
    # A date from a clock that was ahead would keep the node from ever being overdue.
    latest = (unix_time(results.started) or math.inf) + _CLOCKS_DIFFER
    return max((time for time in map(unix_time, times) if time <= latest), default=0.0)

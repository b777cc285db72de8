"""A device that has become slower, against both its own past and its peers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Drift:
    node: str
    local_rank: int  # its place among the ranks of its node
    part: str  # its name on the node, such as `GPU 1 (serial 1654)`
    serial: str  # its UUID if it has none, and empty for a CPU
    metric: str  # a key of measurements.METRICS
    loss: float  # the share that it has lost beyond what its peers have
    before: float  # the median of its first readings
    now: float  # and of its latest
    since: str  # the time of its first reading

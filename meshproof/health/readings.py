"""What was read of one rank's GPU and of its node's ports, and over what time."""

from dataclasses import dataclass, field

from meshproof.health.rdma import Port


@dataclass(frozen=True)
class Signals:
    """A GPU's counters and states at one moment, by the names in `nvml.py`."""

    values: dict[str, int] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)  # why each of the others is missing
    lost: str = ""  # the driver's words, if it says that the GPU no longer works


@dataclass(frozen=True)
class Snapshot:
    time: float
    gpu: Signals
    ports: tuple[Port, ...] = ()


@dataclass(frozen=True)
class Period:
    """One pass over the cases, so far."""

    first: Snapshot
    last: Snapshot
    under_load: tuple[Signals, ...] = ()
    xids: tuple[int, ...] = ()

    @property
    def seconds(self) -> float:
        return max(0.0, self.last.time - self.first.time)


class DoesNotApply(Exception):
    """A rule is about a part that this node does not have. The text says which."""

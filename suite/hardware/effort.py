"""How hard the hardware is driven, by device and profile."""

from dataclasses import dataclass, replace

from meshproof import speed
from suite import devices
from suite.harness.rank.world import World

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class Effort:
    side: int  # of dense matrices
    sequence: int  # of attention
    repeats: int  # of each kernel and each message
    timed: int  # calls in a timing loop
    copy_bytes: int
    memory_share: float  # of the device's free memory; 0 for `copy_bytes` of it
    most_bytes: int  # in a message, without --max-bytes
    size_step: int  # the factor between message sizes
    timed_bytes: int  # in a timed copy, and in a timed message of the pair sweep
    slow_device: float  # a figure under this share of its like peers' may be slow
    slow_link: float


# Ranks on a CPU share cores, so a timed call must fit into a time slice.
_CPU = Effort(192, 64, 3, 4, 16 * MIB, 0, 16 * MIB, 4, 2 * MIB, speed.ON_CPU, speed.ON_CPU)
_ACCELERATOR = Effort(
    4096, 1024, 10, 20, 256 * MIB, 0.5, GIB, 2, 256 * MIB, speed.OF_DEVICES, speed.OF_LINKS
)


def effort_for(world: World) -> Effort:
    if world.device.type == "cpu":
        return _CPU
    effort = _ACCELERATOR
    if world.profile == "smoke":
        effort = replace(effort, memory_share=0.1)
    elif world.profile == "burn-in":
        effort = replace(effort, side=8192, repeats=40, memory_share=0.9, most_bytes=8 * GIB)
    if devices.shares_through_gloo(world.device, world.backend):
        # Ranks may share one device, and their messages go through the host.
        return replace(
            _CPU,
            side=effort.side,
            sequence=effort.sequence,
            memory_share=effort.memory_share / world.size,
            slow_device=0,
        )
    return effort

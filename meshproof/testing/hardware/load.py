"""How hard the hardware is driven, by device and profile."""

from dataclasses import dataclass, replace

from meshproof.core import stragglers
from meshproof.core.rank_config import RankConfig
from meshproof.testing.world import World

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class LoadProfile:
    side: int  # of dense matrices
    sequence: int  # of attention
    repeats: int  # of each kernel and each message
    load_seconds: float  # of matrix products back to back, each verified
    timed: int  # calls in a timing loop
    copy_bytes: int
    memory_share: float  # of the device's free memory; 0 for `copy_bytes` of it
    most_bytes: int  # in a message, without --max-bytes
    size_step: int  # the factor between message sizes
    timed_bytes: int  # in a timed copy, and in a timed message of the pair sweep
    slow_device: float  # a metric under this share of its peers' may be slow
    slow_link: float
    slow_host: float  # of copies from the host
    pair_attempts: int  # how often a pair that seems slow is measured again
    most_partners: int | None = None  # nodes that each node meets in the pair sweep; None for all


_CPU = LoadProfile(
    side=192,
    sequence=64,
    repeats=3,
    load_seconds=0.05,
    timed=4,
    copy_bytes=16 * MIB,
    memory_share=0,
    most_bytes=16 * MIB,
    size_step=4,
    timed_bytes=2 * MIB,  # ranks share cores, so a timed call must fit into a time slice
    slow_device=stragglers.ON_CPU,
    slow_link=stragglers.ON_CPU,
    slow_host=0,
    pair_attempts=10,  # other work on the cores can outlast a few
)
_ACCELERATOR = LoadProfile(
    side=4096,
    sequence=1024,
    repeats=10,
    load_seconds=10,
    timed=20,
    copy_bytes=256 * MIB,
    memory_share=0.5,
    most_bytes=GIB,
    size_step=2,
    timed_bytes=256 * MIB,
    slow_device=stragglers.OF_DEVICES,
    slow_link=stragglers.OF_LINKS,
    slow_host=stragglers.OF_HOST_LINKS,
    pair_attempts=3,
)
_SECONDS_TO_HEAT = 120
_PARTNERS_AT_A_GATE = 4  # so that two bad ones do not make a healthy node look bad


def load_for(world: World, rank_config: RankConfig) -> LoadProfile:
    load_profile = _for_device(world, rank_config)
    if world.profile == "gate":
        return replace(load_profile, size_step=16, most_partners=_PARTNERS_AT_A_GATE)
    return load_profile


def _for_device(world: World, rank_config: RankConfig) -> LoadProfile:
    if world.device.type == "cpu":
        return _CPU
    load_profile = _ACCELERATOR
    if rank_config.selftest:  # its profile is burn-in for the checks, each of which runs many times
        load_profile = replace(load_profile, load_seconds=1, memory_share=0.05, most_bytes=64 * MIB)
    elif world.profile == "burn-in":
        load_profile = replace(
            load_profile, side=8192, repeats=40, memory_share=0.9, most_bytes=8 * GIB
        )
        load_profile = replace(load_profile, load_seconds=_SECONDS_TO_HEAT)
    elif rank_config.sustained:  # most of a --duration should be spent under load
        load_profile = replace(load_profile, load_seconds=_SECONDS_TO_HEAT)
    elif world.profile in ("gate", "smoke"):
        load_profile = replace(load_profile, load_seconds=1)
    if world.may_share_device:
        # Ranks may take turns on one device, and their messages go through the host.
        return replace(
            _CPU,
            side=load_profile.side,
            sequence=load_profile.sequence,
            load_seconds=load_profile.load_seconds,
            memory_share=load_profile.memory_share / world.size,
            slow_device=0,
            slow_link=0 if world.shares_device else _CPU.slow_link,
        )
    return load_profile

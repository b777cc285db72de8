"""Binds a rank's device, and has it meet the other ranks."""

import os
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from meshproof.core.measurements import SHARED_DEVICE
from meshproof.core.rank_config import RankConfig
from meshproof.core.records import RankReady
from meshproof.testing import devices, torch_private
from meshproof.testing.errors import BrokenDevice
from meshproof.testing.hardware.sensors import facts_of, monitor_of
from meshproof.testing.world import World


def join(rank_config: RankConfig) -> World:
    """Bind this rank's device and meet the other ranks."""
    local_rank = int(os.environ["LOCAL_RANK"])
    try:
        device = devices.bind(rank_config.device, rank_config.first_device + local_rank)
    except RuntimeError as error:
        if rank_config.shares_device:  # a healthy one may be set to take only one process
            raise
        raise BrokenDevice(str(error)) from None
    devices.use_full_precision()
    backend = rank_config.backend or devices.default_backend(device)
    timeout = timedelta(seconds=rank_config.group_timeout)
    torch_private.set_default_group_timeout(timeout)
    dist.init_process_group(devices.with_cpu_backend(device, backend), timeout=timeout)
    rank, size = dist.get_rank(), dist.get_world_size()
    shared = Path(rank_config.shared_dir) if rank_config.shared_dir else None
    place = (rank, size, local_rank, rank_config.ranks_per_node)
    return World(*place, device, backend, rank_config.profile, shared, rank_config.shares_device)


def introduce(world: World) -> RankReady:
    facts = facts_of(world)
    if world.shares_device:
        facts[SHARED_DEVICE] = "yes"
    kind, count = devices.accelerators()
    gpu = monitor_of(world).gpu
    there = max(count, gpu.listed if gpu else 0)
    return RankReady(world.rank, str(world.device), facts, kind, there)

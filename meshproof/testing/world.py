"""This rank's place in the world."""

import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from meshproof.core.measurements import SHARED_DEVICE
from meshproof.core.rank_config import RankConfig
from meshproof.core.records import RankReady
from meshproof.testing import devices, torch_private
from meshproof.testing.errors import BrokenDevice


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    local_rank: int
    ranks_per_node: int
    device: torch.device
    backend: str
    profile: str
    shared_dir: Path | None = None  # storage that the user says all nodes share
    shares_device: bool = False  # all ranks take turns on one device

    @property
    def device_backend(self) -> str:
        return devices.backend_of(self.device, self.backend)

    @property
    def node(self) -> int:
        return self.rank // self.ranks_per_node

    @property
    def nodes(self) -> int:
        return self.size // self.ranks_per_node


def join(job: RankConfig) -> World:
    """Bind this rank's device and meet the other ranks."""
    local_rank = int(os.environ["LOCAL_RANK"])
    try:
        device = devices.bind(job.device, job.first_device + local_rank)
    except RuntimeError as error:
        if job.shares_device:  # a healthy one may be set to take only one process
            raise
        raise BrokenDevice(str(error)) from None
    devices.use_full_precision()
    backend = job.backend or devices.default_backend(device)
    timeout = timedelta(seconds=job.group_timeout)
    torch_private.set_default_group_timeout(timeout)
    dist.init_process_group(devices.with_cpu_backend(device, backend), timeout=timeout)
    rank, size = dist.get_rank(), dist.get_world_size()
    shared = Path(job.shared_dir) if job.shared_dir else None
    place = (rank, size, local_rank, job.ranks_per_node)
    return World(*place, device, backend, job.profile, shared, job.shares_device)


def introduce(world: World, sensed: dict[str, str]) -> RankReady:
    facts = devices.facts(world.device, world.backend) | sensed
    if world.shares_device:
        facts[SHARED_DEVICE] = "yes"
    return RankReady(world.rank, str(world.device), facts, *devices.accelerators())

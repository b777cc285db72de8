"""This rank's place in the world."""

from dataclasses import dataclass
from pathlib import Path

import torch

from meshproof.testing import devices


@dataclass(frozen=True)
class World:
    """The `world` fixture. The default process group is up, and `device` is bound."""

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
    def may_share_device(self) -> bool:
        """Under gloo too, ranks may outnumber accelerators."""
        return self.shares_device or devices.shares_through_gloo(self.device, self.backend)

    @property
    def node(self) -> int:
        return self.rank // self.ranks_per_node

    @property
    def nodes(self) -> int:
        return self.size // self.ranks_per_node

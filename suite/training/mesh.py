"""The 2D mesh that the checks share."""

import functools
from dataclasses import dataclass

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh


@dataclass(frozen=True)
class Mesh2D:
    both: DeviceMesh
    dp: DeviceMesh
    tp: DeviceMesh
    device: torch.device


@functools.cache  # each new group keeps threads, sockets and device memory
def mesh_2d(device: torch.device, dp: int, tp: int) -> Mesh2D:
    both = init_device_mesh(device.type, (dp, tp), mesh_dim_names=("dp", "tp"))
    return Mesh2D(both, both["dp"], both["tp"], device)

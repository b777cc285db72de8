"""The meshes that the checks share. Each is made once: a group keeps sockets and device memory."""

import functools
import itertools
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from meshproof.testing.training.layouts import Layout

Grid = tuple[tuple[int, ...], ...]  # a row of ranks for each TP group


@dataclass(frozen=True)
class Mesh2D:
    both: DeviceMesh  # with `pp`, `rep`, `ep` or `cp` in front, in other layouts
    dp: DeviceMesh  # all ranks with batches of their own: replicas by shards, under HSDP
    tp: DeviceMesh
    device: torch.device


@functools.cache
def mesh_of(device: torch.device, layout: Layout) -> Mesh2D:
    names, shape = zip(*layout.dimensions.items(), strict=True)
    both = init_device_mesh(device.type, shape, mesh_dim_names=names)
    data = tuple(name for name in names if name in ("rep", "ep", "dp"))
    return Mesh2D(both, both[data], both["tp"], device)


def flattened(mesh: Mesh2D) -> Mesh2D:
    """With `ep` or `cp` as part of `dp`, for the parameters that are the same along both."""
    sizes = dict(zip(mesh.both.mesh_dim_names or (), mesh.both.shape, strict=True))
    stages, tp = sizes.get("pp", 1), sizes["tp"]
    return mesh_of(mesh.device, Layout(mesh.both.size() // stages // tp, tp, stages=stages))


@functools.cache
def mesh_among(device: torch.device, grids: tuple[Grid, ...]) -> Mesh2D:
    """This rank's, of several meshes that share out the world. All ranks help to make each."""
    if len(grids) == 1:
        return mesh_of(device, Layout(len(grids[0]), len(grids[0][0])))
    every = [DeviceMesh(device.type, grid, mesh_dim_names=("dp", "tp")) for grid in grids]
    both = next(mesh for mesh in every if mesh.get_coordinate() is not None)
    return Mesh2D(both, both["dp"], both["tp"], device)


@functools.cache
def mesh_1d(device: torch.device) -> DeviceMesh:
    return init_device_mesh(device.type, (dist.get_world_size(),))


def ranks_in(grid: Grid) -> tuple[int, ...]:
    return tuple(itertools.chain.from_iterable(grid))


def place_in(mesh: DeviceMesh) -> int:
    """This rank's index, counting through all of a mesh's dimensions."""
    return mesh.mesh.flatten().tolist().index(dist.get_rank())

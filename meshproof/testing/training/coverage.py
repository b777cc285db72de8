"""What a plan really splits, so that a pass claims no more than that."""

from collections.abc import Collection

from torch import nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from meshproof.testing import torch_private
from meshproof.testing.evidence import Evidence

_WRAPPERS = (DistributedDataParallel, FullyShardedDataParallel)


def is_data_parallel(model: nn.Module) -> bool:
    return any(isinstance(module, (FSDPModule, *_WRAPPERS)) for module in model.modules())


def averages_over_ranks(model: nn.Module) -> bool:
    """Whether its DDP or FSDP spans several."""
    sharded = (module for module in model.modules() if isinstance(module, FSDPModule))
    meshes = [mesh for module in sharded for mesh in torch_private.fsdp2_meshes(module)]
    return any(size > 1 for size in _wrapper_sizes(model)) or any(m.size() > 1 for m in meshes)


def axes_of_size_one(model: nn.Module) -> set[str]:
    """Among those over which the plan is applied. Ask before the first forward."""
    layouts = [torch_private.stored_layout(parameter) for parameter in model.parameters()]
    layouts += [piece.layout for piece in torch_private.flat_pieces(model)]
    meshes = {layout[0] for layout in layouts if layout}
    meshes |= {each.device_mesh for each in model.parameters() if isinstance(each, DTensor)}
    axes = {
        mesh.mesh_dim_names[axis] if mesh.mesh_dim_names else "a mesh"
        for mesh in meshes
        for axis, size in enumerate(mesh.shape)
        if size == 1
    }
    return axes | {"dp" for size in _wrapper_sizes(model) if size == 1}


def _wrapper_sizes(model: nn.Module) -> list[int]:
    groups = (module.process_group for module in model.modules() if isinstance(module, _WRAPPERS))
    return [group.size() for group in groups if group]


def warn_of_unsplit(evidence: Evidence, axes: Collection[str]) -> None:
    for axis in sorted(axes):
        text = f"a plan was applied over {axis} of size 1, so that part of it was not tested"
        evidence.caveat(text)
        evidence.note(f"{text}: add ranks, or choose layouts with the mark `mesh`")

"""The usual ways to parallelize the models, for checks whose subject is something else."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, fully_shard

from meshproof.testing.training.mesh import Mesh2D
from meshproof.testing.training.mlp import split_mlp
from meshproof.testing.training.models import blocks_of
from meshproof.testing.training.shards import shard_of
from meshproof.testing.training.task import Task
from meshproof.testing.training.transformer import split_transformer


def shard_by_block(model: nn.Module, dp: DeviceMesh, **options: Any) -> FSDPModule:
    for block in blocks_of(model):
        fully_shard(block, mesh=dp, **options)
    return fully_shard(model, mesh=dp, **options)


def average_gradients(parameters: Iterable[nn.Parameter], among: DeviceMesh) -> None:
    """Data parallel by hand. It changes nothing in gradients that are already averaged."""
    for parameter in parameters:
        if parameter.grad is not None:
            gradient = shard_of(parameter.grad).values
            dist.all_reduce(gradient.div_(among.size()), group=among.get_group())


def tp_mlp(task: Task, mesh: Mesh2D) -> nn.Module:
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    return model


def fsdp2_mlp(task: Task, mesh: Mesh2D) -> nn.Module:
    model = tp_mlp(task, mesh)
    shard_by_block(model, mesh.dp)
    return model


def fsdp2_transformer(task: Task, mesh: Mesh2D, **plan: bool) -> nn.Module:
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp, **plan)
    shard_by_block(model, mesh.dp)
    return model

"""A stack of MLPs, and its tensor-parallel plan."""

import functools

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from suite.training.task import Task

_BLOCKS = 3
_ROWS = 6


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        # GELU is smooth. ReLU's kink falls on different sides in different precisions.
        return x + self.down(nn.functional.gelu(self.up(x)))  # type: ignore[no-any-return]


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, hidden) for _ in range(_BLOCKS)))
        self.head = nn.Linear(width, width)  # TP leaves it whole

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x))  # type: ignore[no-any-return]


@functools.cache  # one task, so one reference
def mlp_task(width: int, tp: int, seed: int) -> Task:
    return Task(
        model=lambda: Mlp(width, hidden=width * tp),
        batch=lambda: (torch.randn(_ROWS, width), torch.randn(_ROWS, width)),
        loss=nn.functional.mse_loss,
        seed=seed,
    )


def split_mlp(model: nn.Module, tp: DeviceMesh) -> None:
    plan = {"blocks.*.up": ColwiseParallel(), "blocks.*.down": RowwiseParallel()}
    # Each rank cuts its own copy of the weights, where the default would scatter rank 0's.
    parallelize_module(model, tp, plan, src_data_rank=None)

"""For `selftest`: a check that compares, and one that cannot fail."""

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


def test_looks(mesh, parity):
    task = parity.task(lambda: nn.Linear(5, 5), lambda: (torch.randn(3, 5), torch.randn(3, 5)))
    parity.train(task, fully_shard(task.build(mesh.device), mesh=mesh.dp), steps=2)


def test_only_runs():
    model = DistributedDataParallel(nn.Linear(5, 5))
    model(torch.randn(3, 5)).sum().backward()

"""Your model and your parallel plan, held against one plain process in float64."""

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def test_my_model(mesh, parity):
    hidden = 16 * mesh.tp.size()
    task = parity.task(
        model=lambda: nn.Sequential(nn.Linear(8, hidden), nn.GELU(), nn.Linear(hidden, 8)),
        batch=lambda: (torch.randn(4, 8), torch.randn(4, 8)),
    )
    model = task.build(mesh.device)
    parallelize_module(model, mesh.tp, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(model, mesh=mesh.dp)

    parity.train(task, model, steps=5)

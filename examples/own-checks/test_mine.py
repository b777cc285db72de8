"""Your model and your parallel plan, held against one plain process in float64."""

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


@pytest.mark.mesh("dp-tp", "tp")
def test_my_model(mesh, parity):
    hidden = 16 * mesh.tp.size()
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    parity.check(
        model=lambda: nn.Sequential(nn.Linear(8, hidden), nn.ReLU(), nn.Linear(hidden, 8)),
        batch=lambda: (torch.randn(4, 8), torch.randn(4, 8)),
        parallelize=lambda m: fully_shard(parallelize_module(m, mesh.tp, plan), mesh=mesh.dp),
        loss=lambda output, batch: nn.functional.mse_loss(output, batch[1]),
    )

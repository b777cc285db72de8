"""DDP (`DistributedDataParallel`) over tensor parallel."""

import pytest
from torch.nn.parallel import DistributedDataParallel

from suite.training.mesh import Mesh2D
from suite.training.mlp import mlp_task, split_mlp
from suite.training.parity import Parity


@pytest.mark.core
@pytest.mark.smoke
def test_training_parity(mesh: Mesh2D, parity: Parity, seed: int) -> None:
    """DDP over TP trains an MLP as one process does."""
    task = mlp_task(17, mesh.tp.size(), seed)
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    model = DistributedDataParallel(model, device_mesh=mesh.dp)

    parity.train(task, model, steps=5)

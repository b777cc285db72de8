"""FSDP1 (`FullyShardedDataParallel`) over tensor parallel."""

import pytest
from torch.distributed.fsdp import FullyShardedDataParallel

from suite.training.mesh import Mesh2D
from suite.training.mlp import mlp_task, split_mlp
from suite.training.parity import Parity

pytestmark = pytest.mark.core


@pytest.mark.smoke
@pytest.mark.parametrize("use_orig_params", [False, True], ids=["flat", "orig_params"])
def test_training_parity(mesh: Mesh2D, parity: Parity, seed: int, use_orig_params: bool) -> None:
    """FSDP1 over TP trains an MLP as one process does."""
    if use_orig_params and mesh.dp.size() == 1:
        pytest.skip("torch cannot keep FSDP1's original TP parameters on one data-parallel rank")
    task = mlp_task(17, mesh.tp.size(), seed)
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    model = FullyShardedDataParallel(
        model, device_mesh=mesh.dp, device_id=mesh.device, use_orig_params=use_orig_params
    )

    parity.train(task, model, steps=5)

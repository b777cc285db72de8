"""FSDP2 (`fully_shard`) over tensor parallel."""

import pytest
from torch.distributed.fsdp import fully_shard

from suite.training.mesh import Mesh2D
from suite.training.mlp import mlp_task, split_mlp
from suite.training.parity import Parity
from suite.training.task import adam

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    "width", [3, 16, pytest.param(17, marks=pytest.mark.smoke)], ids="dim{}".format
)
@pytest.mark.parametrize("reshard", [True, False], ids=["reshard", "keep"])
def test_mlp_parity(mesh: Mesh2D, parity: Parity, seed: int, width: int, reshard: bool) -> None:
    """FSDP2 over TP trains an MLP as one process does, also with uneven shards."""
    task = mlp_task(width, mesh.tp.size(), seed)
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    for module in (*model.get_submodule("blocks").children(), model):
        fully_shard(module, mesh=mesh.dp, reshard_after_forward=reshard)

    parity.train(task, model, steps=10, optimizer=adam)

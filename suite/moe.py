"""Expert parallel. Splits are uneven in every layer, and in the second a rank gets no token."""

import pytest
from torch.distributed.fsdp import fully_shard

from meshproof.testing import Mesh2D, Parity
from meshproof.testing.training import layouts
from meshproof.testing.training.experts import split_experts
from meshproof.testing.training.mesh import flattened
from meshproof.testing.training.models import Models
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import average_gradients, shard_by_block


@pytest.mark.smoke
@pytest.mark.layouts(of=layouts.experts)
def test_expert_parallel(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Tokens reach their experts on other nodes by all-to-all, and gradients find the way back."""
    task = models.moe(ep=mesh.both["ep"].size())
    model = task.build(mesh.device)
    experts = {p for each in split_experts(model, mesh.both["ep", "tp"]) for p in each.parameters()}
    of_experts, of_the_rest = mesh.both["dp"], flattened(mesh).dp

    for step in parity.start(task, model).steps(3):
        step.forward().backward()
        for parameter in model.parameters():
            average_gradients([parameter], of_experts if parameter in experts else of_the_rest)
        step.update()


@pytest.mark.layouts(of=layouts.experts_dp_tp)
@pytest.mark.beyond_gloo
def test_with_fsdp2_tp(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """TP cuts each expert. FSDP2 shards it among its replicas, and the rest among all ranks."""
    task, dense = models.moe(ep=mesh.both["ep"].size()), flattened(mesh)
    model = task.build(mesh.device)
    split_transformer(model, dense.tp, sequence_parallel=False)
    for experts in split_experts(model, mesh.both["ep", "tp"]):
        fully_shard(experts, mesh=mesh.both["dp"])
    shard_by_block(model, dense.dp)

    parity.train(task, model, steps=2)

"""Context parallel: ranks on several nodes each hold part of every sequence."""

from functools import partial

import pytest
import torch
from torch.distributed.fsdp import MixedPrecisionPolicy

from meshproof.testing import Mesh2D, Parity
from meshproof.testing.training import layouts
from meshproof.testing.training.context_parallel import Way, ring, torch_ring, ulysses
from meshproof.testing.training.mesh import flattened
from meshproof.testing.training.models import Models
from meshproof.testing.training.wrapping import average_gradients, shard_by_block

WAYS = {
    "ring": ring,
    "torch_allgather": partial(torch_ring, "allgather"),
    "torch_alltoall": partial(torch_ring, "alltoall"),
    "ulysses": ulysses,
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
pytestmark = pytest.mark.beyond_gloo


@pytest.mark.smoke("ring")
@pytest.mark.layouts(of=layouts.context)
@each_way
def test_causal_attention(mesh: Mesh2D, parity: Parity, models: Models, way: Way) -> None:
    """Each token sees all that come before it, whichever rank holds them, and none after."""
    cp = mesh.both["cp"]
    task = models.long_transformer(cp.size())
    model = task.build(mesh.device)

    for step in parity.start(task, model).steps(2):
        with way(model, cp, step.inputs.size(1)) as positions:
            step.keep_positions(positions)
            step.forward().backward()
        average_gradients(model.parameters(), flattened(mesh).dp)
        step.update()


@pytest.mark.layouts(of=layouts.context_dp)
@pytest.mark.parametrize(
    "precision",
    [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.burn_in)],
    ids=["fp32", "bf16"],
)
@each_way
def test_with_fsdp2(
    mesh: Mesh2D, parity: Parity, models: Models, way: Way, precision: torch.dtype
) -> None:
    """FSDP2 shards over the ranks that share a sequence, as well as those that do not."""
    cp = mesh.both["cp"]
    task = models.long_transformer(cp.size())
    model = task.build(mesh.device)
    policy = MixedPrecisionPolicy(precision, torch.float32)
    shard_by_block(model, flattened(mesh).dp, mp_policy=policy)

    for step in parity.start(task, model, precision=precision).steps(2):
        with way(model, cp, step.inputs.size(1)) as positions:
            step.keep_positions(positions)
            step.forward().backward()
        step.update()

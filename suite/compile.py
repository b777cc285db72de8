"""`torch.compile` inside FSDP2 over tensor parallel."""

from collections import OrderedDict
from typing import cast

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from meshproof.testing import Evidence, Mesh2D, Parity, devices
from meshproof.testing.training import known
from meshproof.testing.training.models import Models, blocks_of
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import shard_by_block

pytestmark = pytest.mark.burn_in


def compiled(module: nn.Module, backend: str) -> nn.Module:
    torch.compiler.reset()  # or repeats would reach the limit on recompiling
    # With `fullgraph`, what cannot be compiled raises, where it would run eagerly in silence.
    return cast(nn.Module, torch.compile(module, backend=backend, fullgraph=True))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.beyond_gloo
def test_training_parity(mesh: Mesh2D, parity: Parity, models: Models, backend: str) -> None:
    """A compiled transformer layer, with TP's collectives in its graph, trains the same."""
    if backend == "inductor" and (missing := devices.missing_for_inductor(mesh.device)):
        pytest.skip(f"inductor needs {missing}, which is not here: build on a `devel` base image")
    task = models.transformer(layers=1)
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp)
    model.blocks = nn.Sequential(*(compiled(block, backend) for block in blocks_of(model)))
    shard_by_block(model, mesh.dp)

    parity.train(task, model, steps=3)


def test_input_from_a_collective(mesh: Mesh2D, parity: Parity, evidence: Evidence) -> None:
    """Gradients flow out of a compiled layer whose input is a collective's pending result."""
    evidence.known_fault = known.COMPILE_ASYNC_INPUT
    hidden = 4 * mesh.tp.size()
    sizes = {"up": (8, hidden), "down": (hidden, 8), "last": (8, 8)}
    task = parity.task(
        lambda: nn.Sequential(OrderedDict({name: nn.Linear(*s) for name, s in sizes.items()})),
        lambda: (torch.randn(6, 8), torch.randn(6, 8)),
    )
    model = task.build(mesh.device)
    parallelize_module(model, mesh.tp, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    model.last = compiled(model.get_submodule("last"), "aot_eager")
    for module in (model.last, model):
        fully_shard(module, mesh=mesh.dp)

    for step in parity.start(task, model).steps(1):
        step.forward().backward()
        step.compare_gradients()

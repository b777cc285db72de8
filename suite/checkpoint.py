"""Distributed checkpoints (DCP) that change shape, or are written while training goes on."""

from concurrent.futures import Future

import pytest
import torch.distributed.checkpoint as dcp

from meshproof.testing import Mesh2D, Parity
from meshproof.testing.training.layouts import round_up
from meshproof.testing.training.models import Models
from meshproof.testing.training.state import (
    Snapshot,
    compare_model_state,
    compare_optimizer_state,
    set_state,
    state_of,
)
from meshproof.testing.training.storage import Store, held_back
from meshproof.testing.training.task import adam
from meshproof.testing.training.wrapping import fsdp2_mlp


@pytest.mark.smoke("other_mesh")
@pytest.mark.parametrize("into", ["other_mesh", "plain_model"])
def test_resharding(
    mesh: Mesh2D, other_mesh: Mesh2D, parity: Parity, models: Models, store: Store, into: str
) -> None:
    """Model and optimizer state that one mesh saved has the same values wherever it is loaded."""
    task = models.mlp(hidden=round_up(34, mesh.tp.size() * other_mesh.tp.size()), blocks=2)
    source = parity.train(task, fsdp2_mlp(task, mesh), steps=2, optimizer=adam)
    dcp.save(state_of(source), **store.place)
    store.publish()

    model = fsdp2_mlp(task, other_mesh) if into == "other_mesh" else task.build(mesh.device)
    target = parity.start(task, model, adam)
    state = state_of(target)
    dcp.load(state, **store.place)
    set_state(target, state)

    loaded = state_of(target)
    compare_model_state(source, "after the load", loaded["model"])
    compare_optimizer_state(source, "after the load", loaded["optimizer"])


def test_async_save(mesh: Mesh2D, parity: Parity, models: Models, store: Store) -> None:
    """The checkpoint holds the state of the call, though training went on before it was written."""
    task = models.mlp(blocks=2)
    training = parity.train(task, fsdp2_mlp(task, mesh), steps=1, optimizer=adam)
    saved = Snapshot(training)
    with held_back(mesh.device) as planner:
        writing = dcp.async_save(state_of(training), planner=planner, **store.place)
        training.run(1)
    training.run(1)
    assert isinstance(writing, Future)
    writing.result()
    store.publish()

    state = state_of(training)
    dcp.load(state, **store.place)
    set_state(training, state)

    saved.resume(training)
    training.run(1)

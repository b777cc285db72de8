"""DDP (`DistributedDataParallel`) over tensor parallel."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel

from meshproof.testing import Evidence, Mesh2D, Parity
from meshproof.testing.training import known
from meshproof.testing.training.mlp import split_mlp
from meshproof.testing.training.models import Models
from meshproof.testing.training.state import Snapshot, compare_model_state, scramble
from meshproof.testing.training.storage import Store
from meshproof.testing.training.task import adam
from meshproof.testing.training.wrapping import tp_mlp


@pytest.mark.core
@pytest.mark.smoke
def test_training_parity(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """DDP over TP trains an MLP as one process does, from its first replica's weights."""
    task = models.mlp()
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    if mesh.dp.get_local_rank():
        scramble(model)
    model = DistributedDataParallel(model, device_mesh=mesh.dp)

    parity.train(task, model, steps=5)


@pytest.mark.parametrize(
    ("as_view", "static"), [(True, False), (False, True)], ids=["bucket_view", "static_graph"]
)
def test_options(mesh: Mesh2D, parity: Parity, models: Models, as_view: bool, static: bool) -> None:
    """Training is the same with gradients that are views of buckets, and with a static graph."""
    task = models.mlp()
    model = DistributedDataParallel(
        tp_mlp(task, mesh),
        device_mesh=mesh.dp,
        gradient_as_bucket_view=as_view,
        static_graph=static,
        bucket_cap_mb=0.002,  # several buckets, even for a small model
    )

    parity.train(task, model, steps=4)


def test_no_sync(mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence) -> None:
    """Two microbatches, reduced only after the second, give the whole batch's gradients."""
    task = models.mlp(rows=12)
    model = DistributedDataParallel(tp_mlp(task, mesh), device_mesh=mesh.dp)

    training = parity.start(task, model)
    for step in training.steps(3):
        inputs, targets = step.inputs.chunk(2), step.targets.chunk(2)
        with model.no_sync():
            loss = training.weighted_loss(model(inputs[0]), targets[0]) / 2
            with CommDebugMode() as issued:
                loss.backward()
        synced = torch.ops.c10d.allreduce_ in issued.get_comm_counts()  # TP's is another operator
        evidence.require(not synced, "gradients were reduced under no_sync")
        (training.weighted_loss(model(inputs[1]), targets[1]) / 2).backward()
        step.update()


def test_save_and_load(mesh: Mesh2D, parity: Parity, models: Models, store: Store) -> None:
    """A state dict that was taken before DDP follows the training, and resumes it."""
    task = models.mlp()
    model = tp_mlp(task, mesh)
    live = model.state_dict()  # DTensors that share the parameters' memory
    wrapped = DistributedDataParallel(model, device_mesh=mesh.dp)
    training = parity.train(task, wrapped, steps=2, optimizer=adam)
    saved, moments = Snapshot(training), copy.deepcopy(training.optimizer.state_dict())
    dcp.save(live, **store.place)
    store.publish()

    model = tp_mlp(task, mesh)
    dcp.load(model.state_dict(), **store.place)
    training = parity.start(task, DistributedDataParallel(model, device_mesh=mesh.dp), adam)
    training.optimizer.load_state_dict(moments)

    saved.resume(training)
    training.run(2)


def test_state_dict(mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence) -> None:
    """A state dict that is taken after training holds every parameter."""
    evidence.known_fault = known.DDP_STATE_DICT
    task = models.mlp()
    model = tp_mlp(task, mesh)
    layouts = model.state_dict()
    training = parity.train(task, DistributedDataParallel(model, device_mesh=mesh.dp), steps=1)

    state = {name: laid_out_as(layouts[name], value) for name, value in model.state_dict().items()}
    compare_model_state(training, "state dict", state)


def laid_out_as(template: Tensor, value: Tensor) -> Tensor:
    """DDP turns TP's parameters into plain tensors, which do not say where they lie."""
    if isinstance(value, DTensor) or not isinstance(template, DTensor):
        return value
    return DTensor.from_local(value, template.device_mesh, template.placements)

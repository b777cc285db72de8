"""FSDP1 (`FullyShardedDataParallel`) over tensor parallel."""

import copy
import io
from collections.abc import Iterable
from typing import Any

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_optimizer_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.fsdp import FullyShardedDataParallel as Fsdp
from torch.distributed.fsdp import StateDictType
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel.fsdp import DTensorExtensions
from torch.distributed.tensor.parallel.input_reshard import input_reshard

from meshproof.testing import Evidence, Mesh2D, Parity, Task
from meshproof.testing.torch_private import fsdp1_extension, recomputed, step_in_backward
from meshproof.testing.training import known
from meshproof.testing.training.mesh import mesh_1d
from meshproof.testing.training.mlp import Block, split_mlp
from meshproof.testing.training.models import Models, blocks_of
from meshproof.testing.training.state import (
    Snapshot,
    compare_model_state,
    compare_optimizer_state,
    scramble,
    state_of,
)
from meshproof.testing.training.storage import Store
from meshproof.testing.training.task import adam, sgd
from meshproof.testing.training.wrapping import tp_mlp

evenly_or_not = pytest.mark.parametrize("even", [True, False], ids=["even", "uneven"])


def wrap(model: nn.Module, mesh: Mesh2D, use_orig_params: bool = True, **options: Any) -> Fsdp:
    if use_orig_params and mesh.dp.size() == 1:
        pytest.skip("torch cannot keep FSDP1's original TP parameters on one data-parallel rank")
    return Fsdp(
        model,
        device_mesh=mesh.dp,
        device_id=mesh.device,
        use_orig_params=use_orig_params,
        **options,
    )


@pytest.fixture
def task(models: Models, even: bool) -> Task:
    return models.even_mlp() if even else models.mlp(blocks=2)


@pytest.mark.core
@pytest.mark.parametrize("on", ["slice_with_tp", "slice", "1d_mesh"])
def test_extension(mesh: Mesh2D, models: Models, evidence: Evidence, on: str) -> None:
    """FSDP1 handles DTensors on a slice of a 2D mesh, and only there."""
    model = models.mlp().build(mesh.device)
    if on == "slice_with_tp":
        split_mlp(model, mesh.tp)
    device_mesh = mesh_1d(mesh.device) if on == "1d_mesh" else mesh.dp
    model = Fsdp(model, device_mesh=device_mesh, device_id=mesh.device)

    found, due = type(fsdp1_extension(model)), type(None) if on == "1d_mesh" else DTensorExtensions
    evidence.require(found is due, f"FSDP1's extension is {found.__name__}, not {due.__name__}")


@pytest.mark.core
@pytest.mark.smoke("flat")
@pytest.mark.parametrize(
    "way", ["flat", "orig_params", pytest.param("input_reshard", marks=pytest.mark.beyond_gloo)]
)
def test_training_parity(mesh: Mesh2D, parity: Parity, models: Models, way: str) -> None:
    """FSDP1 over TP trains an MLP as one process does."""
    task = models.mlp(rows=8 * mesh.tp.size())
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    if way == "input_reshard":  # it shards what is saved for a recomputation, and nothing else
        blocks = (input_reshard(recomputed(block), mesh.tp, 0) for block in blocks_of(model))
        model.blocks = nn.Sequential(*blocks)
    model = wrap(model, mesh, use_orig_params=way == "orig_params")

    parity.train(task, model, steps=5)


@pytest.mark.core
@evenly_or_not
@pytest.mark.beyond_gloo
def test_state_dict(mesh: Mesh2D, parity: Parity, evidence: Evidence, task: Task) -> None:
    """The sharded state dict has the plain model's keys and values, as DTensors on the 2D mesh."""
    training = parity.train(task, wrap(tp_mlp(task, mesh), mesh), steps=1, optimizer=adam)
    with Fsdp.state_dict_type(training.model, StateDictType.SHARDED_STATE_DICT):
        state = training.model.state_dict()

    for name, value in state.items():
        on_mesh = isinstance(value, DTensor) and value.device_mesh == mesh.both
        sharded = on_mesh and value.placements[0] == Shard(0)
        evidence.require(sharded, f"state dict, {name}: not sharded by FSDP on the 2D mesh")
    compare_model_state(training, "state dict", state)


@pytest.mark.core
@evenly_or_not
@pytest.mark.beyond_gloo
def test_load_state_dict(mesh: Mesh2D, parity: Parity, task: Task) -> None:
    """Save, train on, load: the saved values are back."""
    model = wrap(tp_mlp(task, mesh), mesh)
    Fsdp.set_state_dict_type(model, StateDictType.SHARDED_STATE_DICT)
    training = parity.train(task, model, steps=1, optimizer=adam)
    saved, file = Snapshot(training), io.BytesIO()
    torch.save(model.state_dict(), file)

    training.run(1)
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=False))

    saved.require_model(training)


@pytest.mark.core
@evenly_or_not
@pytest.mark.parametrize("load", [False, True], ids=["read", "load"])
@pytest.mark.beyond_gloo
def test_optim_state_dict(
    mesh: Mesh2D, parity: Parity, evidence: Evidence, task: Task, load: bool
) -> None:
    """Optimizer state equals the reference's, and comes back after a load."""
    model = wrap(tp_mlp(task, mesh), mesh)
    training = parity.train(task, model, steps=2, optimizer=adam)
    state = copy.deepcopy(get_optimizer_state_dict(model, training.optimizer))
    compare_optimizer_state(training, "state dict", state)

    if load:
        evidence.known_fault = known.FSDP1_OPTIMIZER_LOAD if mesh.tp.size() > 1 else None
        saved = Snapshot(training)
        training.run(1)
        set_optimizer_state_dict(model, training.optimizer, state)
        saved.require_optimizer(training)


@pytest.mark.core
@pytest.mark.parametrize("part", ["model", "optimizer"])
@pytest.mark.beyond_gloo
def test_full_state_dict(
    mesh: Mesh2D, parity: Parity, models: Models, store: Store, evidence: Evidence, part: str
) -> None:
    """The full state of plain FSDP1 loads, through DCP, into a 2D model that held other values."""
    task = models.mlp(blocks=2)
    target = parity.train(task, wrap(tp_mlp(task, mesh), mesh), steps=1, optimizer=adam)
    group = mesh.dp.get_group()
    plain = Fsdp(task.build(mesh.device), group, device_id=mesh.device, use_orig_params=True)
    source = parity.train(task, plain, steps=2, optimizer=adam)
    full = get_state_dict(plain, source.optimizer, options=StateDictOptions(full_state_dict=True))
    dcp.save({"model": full[0], "optimizer": full[1]}, **store.place)
    store.publish()

    scramble(target.model, target.optimizer)
    state = state_of(target)
    dcp.load(state, **store.place)
    target.number = source.number
    if part == "model":
        set_model_state_dict(target.model, state["model"])
        compare_model_state(target, "after the load", get_model_state_dict(target.model))
    else:
        evidence.known_fault = known.FSDP1_OPTIMIZER_LOAD if mesh.tp.size() > 1 else None
        compare_optimizer_state(target, "as read from the checkpoint", state["optimizer"])
        set_optimizer_state_dict(target.model, target.optimizer, state["optimizer"])
        moments = get_optimizer_state_dict(target.model, target.optimizer)
        compare_optimizer_state(target, "after the load", moments)


@pytest.mark.parametrize("use_orig_params", [False, True], ids=["flat", "orig_params"])
def test_nested_wrapping(
    mesh: Mesh2D, parity: Parity, models: Models, use_orig_params: bool
) -> None:
    """Each block is an FSDP unit of its own, inside the root's."""
    task = models.mlp()
    policy = ModuleWrapPolicy({Block})
    model = wrap(tp_mlp(task, mesh), mesh, use_orig_params, auto_wrap_policy=policy)

    parity.train(task, model, steps=3)


def two_groups(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    every = list(parameters)  # weights and biases take turns
    weights = {"params": every[0::2], "lr": 0.002, "weight_decay": 0.5}
    biases = {"params": every[1::2], "lr": 0.01, "weight_decay": 0.0}
    return torch.optim.AdamW([weights, biases], eps=0.01)


def test_parameter_groups(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Parameters that share a flat parameter each keep their own group's settings."""
    task = models.mlp()

    parity.train(task, wrap(tp_mlp(task, mesh), mesh), steps=3, optimizer=two_groups)


def test_optimizer_in_backward(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Each parameter is updated as soon as its gradient is reduced."""
    gradients: dict[Tensor, Tensor] = {}

    def watched_sgd(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        optimizer = sgd(parameters)  # FSDP1 frees a gradient right after its step
        optimizer.register_step_pre_hook(
            lambda *_: gradients.update(
                {p: p.grad.clone() for p in parameters if p.grad is not None}
            )
        )
        return optimizer

    task = models.mlp()
    model = wrap(tp_mlp(task, mesh), mesh)
    step_in_backward(model, watched_sgd)

    training = parity.start(task, model)
    for step in training.steps(3):
        gradients.clear()
        step.forward().backward()
        step.compare_gradients(training.holdings.of(gradients.get))
        step.compare_parameters()

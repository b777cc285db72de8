"""FSDP2 (`fully_shard`) over tensor parallel."""

import pytest
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.debug import CommDebugMode

from meshproof.testing import Evidence, Mesh2D, Parity, devices
from meshproof.testing.torch_private import recomputed
from meshproof.testing.training import layouts
from meshproof.testing.training.mlp import split_mlp
from meshproof.testing.training.models import Models, blocks_of
from meshproof.testing.training.state import (
    Snapshot,
    compare_model_state,
    compare_optimizer_state,
    scramble,
    set_state,
    state_of,
)
from meshproof.testing.training.storage import Store
from meshproof.testing.training.task import MakeOptimizer, adam, adamw
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import fsdp2_mlp, fsdp2_transformer, shard_by_block, tp_mlp

pytestmark = pytest.mark.core


@pytest.mark.smoke("reshard-stored-dim17")
@pytest.mark.gate("reshard-stored-dim17")
@pytest.mark.parametrize("width", [3, 16, 17], ids="dim{}".format)
@pytest.mark.parametrize("recompute", [False, True], ids=["stored", "recomputed"])
@pytest.mark.parametrize("reshard", [True, False], ids=["reshard", "keep"])
def test_mlp_parity(
    mesh: Mesh2D,
    parity: Parity,
    models: Models,
    evidence: Evidence,
    width: int,
    recompute: bool,
    reshard: bool,
) -> None:
    """FSDP2 over TP trains an MLP as one process does, also with uneven shards."""
    task = models.mlp(width)
    model = task.build(mesh.device)
    split_mlp(model, mesh.tp)
    layer = model.get_submodule("blocks.0.up")
    if recompute:
        model.blocks = nn.Sequential(*map(recomputed, blocks_of(model)))
    for module in (*blocks_of(model), model):
        fully_shard(module, mesh=mesh.dp, reshard_after_forward=reshard)
    shard, calls, resharded = layer.weight, [], set()
    layer.register_forward_pre_hook(lambda *_: calls.append(1))
    model.register_forward_hook(lambda *_: resharded.add(layer.weight is shard))

    parity.train(task, model, steps=10, optimizer=adam)
    evidence.require(resharded == {reshard}, f"reshard_after_forward={reshard} was ignored")
    evidence.require(len(calls) == 10 * (1 + recompute), f"{len(calls)} forward passes in 10 steps")


@pytest.mark.parametrize("by_largest", [False, True], ids=["dim0", "largest_dim"])
@pytest.mark.beyond_gloo
def test_transformer_parity(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, by_largest: bool
) -> None:
    """With sequence parallel and tied embeddings, and each parameter sharded as asked."""

    def largest_dimension(parameter: nn.Parameter) -> Shard:
        shape = parameter.to_local().shape if isinstance(parameter, DTensor) else parameter.shape
        allowed = [d for d, size in enumerate(shape) if d == 0 or size % mesh.dp.size() == 0]
        return Shard(max(allowed, key=parameter.size))

    task = models.transformer(even=by_largest)
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp, sequence_parallel=True)
    asked = {n: largest_dimension(p).dim if by_largest else 0 for n, p in model.named_parameters()}
    placement = largest_dimension if by_largest else None
    for module in (*blocks_of(model), model):
        fully_shard(module, mesh=mesh.dp, shard_placement_fn=placement)

    evidence.require(any(asked.values()) == by_largest, "no parameter is sharded off dimension 0")
    for name, parameter in model.named_parameters():
        placements = parameter.placements if isinstance(parameter, DTensor) else ()
        as_asked = len(placements) == 2 and getattr(placements[0], "dim", None) == asked[name]
        evidence.require(as_asked, f"{name} lies as {placements}, not on dimension {asked[name]}")
    parity.train(task, model, steps=5, optimizer=adamw)


@pytest.mark.layouts(of=layouts.usual_and_all_tp)
def test_cpu_offload(mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence) -> None:
    """Shards rest on the CPU. Where TP has all the ranks, only its all-reduces are issued."""
    task = models.mlp()
    model = tp_mlp(task, mesh)
    policy = CPUOffloadPolicy(pin_memory=devices.can_pin_memory(mesh.device))
    shard_by_block(model, mesh.dp, offload_policy=policy)
    if mesh.device.type == "cpu":
        evidence.note("the ranks compute on the CPU, so offloading moved nothing")

    training = parity.train(task, model, steps=3, optimizer=adam)
    resting = {t.device.type for p in model.parameters() for t in (p, p.grad) if t is not None}
    evidence.require(resting == {"cpu"}, f"offloaded shards rest on {sorted(resting)}")
    for step in training.steps(1 if mesh.dp.size() == 1 < mesh.tp.size() else 0):
        with CommDebugMode() as forward:
            loss = step.forward()
        with CommDebugMode() as backward:
            loss.backward()
        step.update()
        blocks = len(blocks_of(model))  # the first one's input needs no gradient
        for name, mode, due in (("forward", forward, blocks), ("backward", backward, blocks - 1)):
            counts = {str(op).split(".")[-1]: n for op, n in mode.get_comm_counts().items()}
            message = f"the {name} pass issued {counts}, where {due} all-reduces are due"
            evidence.require(counts == {"all_reduce": due}, message)


@pytest.mark.parametrize("same_objects", [True, False], ids=["same", "new"])
@pytest.mark.parametrize("sequence_parallel", [False, True], ids=["plain", "sequence"])
@pytest.mark.parametrize("optimizer", [adam, adamw], ids=["adam", "adamw"])
@pytest.mark.beyond_gloo
def test_checkpoint_resume(
    mesh: Mesh2D,
    parity: Parity,
    models: Models,
    store: Store,
    optimizer: MakeOptimizer,
    sequence_parallel: bool,
    same_objects: bool,
) -> None:
    """After a save and a load, training goes on as if it had never stopped."""
    task = models.transformer(layers=1)
    model = fsdp2_transformer(task, mesh, sequence_parallel=sequence_parallel)
    training = parity.train(task, model, steps=2, optimizer=optimizer)
    saved = Snapshot(training)
    dcp.save(state_of(training), **store.place)
    store.publish()

    if not same_objects:
        model = fsdp2_transformer(task, mesh, sequence_parallel=sequence_parallel)
        training = parity.start(task, model, optimizer)
    scramble(model, training.optimizer)
    state = state_of(training)
    dcp.load(state, **store.place)
    set_state(training, state)

    saved.resume(training)
    training.run(2)


@pytest.mark.beyond_gloo
def test_full_state_dict(mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence) -> None:
    """Rank 0 gathers the whole state on its CPU, and broadcasts it into another model."""
    task = models.mlp()
    source = parity.train(task, fsdp2_mlp(task, mesh), steps=2, optimizer=adam)
    saved = Snapshot(source)
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    weights, moments = get_state_dict(source.model, source.optimizer, options=options)
    source.elsewhere = source.reference.state_dict(2) if dist.get_rank() else ()
    on_cpu = all(type(value) is Tensor and value.is_cpu for value in weights.values())
    evidence.require(on_cpu, "the full state dict is not whole on the CPU")
    compare_model_state(source, "full state dict", weights)
    compare_optimizer_state(source, "full state dict", moments)

    target = parity.start(task, fsdp2_mlp(task, mesh), adam)
    scramble(target.model, target.optimizer)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(target.model, weights, options=options)
    set_optimizer_state_dict(target.model, target.optimizer, moments, options=options)

    saved.resume(target)
    target.run(1)

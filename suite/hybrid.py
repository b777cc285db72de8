"""Meshes with more than data and tensor parallel: HSDP, pipelines, and all ways at once."""

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.pipelining import schedules
from torch.nn.parallel import DistributedDataParallel

from meshproof.testing import Evidence, Mesh2D, Parity
from meshproof.testing.training import known, layouts
from meshproof.testing.training.context_parallel import ring
from meshproof.testing.training.experts import split_experts
from meshproof.testing.training.mesh import flattened
from meshproof.testing.training.models import Models, blocks_of
from meshproof.testing.training.pipeline import Pipeline
from meshproof.testing.training.task import adamw
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import average_gradients, shard_by_block, tp_mlp

ONE_STAGE_EACH = [
    pytest.param(schedules.Schedule1F1B, id="1f1b"),
    pytest.param(schedules.ScheduleGPipe, id="gpipe"),
]
TWO_STAGES_EACH = [
    pytest.param(schedules.ScheduleInterleaved1F1B, id="interleaved"),
    pytest.param(schedules.ScheduleInterleavedZeroBubble, id="zero_bubble"),
    pytest.param(schedules.ScheduleZBVZeroBubble, id="zero_bubble_v"),
    pytest.param(schedules.ScheduleDualPipeV, id="dual_pipe_v"),
    pytest.param(schedules.ScheduleLoopedBFS, id="looped_bfs", marks=pytest.mark.burn_in),
]
# Their backward pass has two parts, for the inputs' gradients and for the weights'.
SPLIT_BACKWARD = (
    schedules.ScheduleInterleavedZeroBubble,
    schedules.ScheduleZBVZeroBubble,
    schedules.ScheduleDualPipeV,
)


@pytest.mark.smoke
@pytest.mark.layouts(of=layouts.hsdp)
def test_hsdp(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Gradients are reduced among the shards, and then among the replicas."""
    task = models.mlp()
    model = task.build(mesh.device)
    for module in (*blocks_of(model), model):
        fully_shard(module, mesh=mesh.both["rep", "dp"])

    parity.train(task, model, steps=4)


@pytest.mark.layouts(of=layouts.hsdp_tp)
@pytest.mark.beyond_gloo
def test_hsdp_tp(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """HSDP over tensor and sequence parallel, on a 3D mesh."""
    task = models.transformer(layers=1)
    model = task.build(mesh.device)
    split_transformer(model, mesh.tp)
    shard_by_block(model, mesh.dp)

    parity.train(task, model, steps=3, optimizer=adamw)


def hybrid_shard(model: nn.Module, mesh: Mesh2D) -> nn.Module:
    strategy = ShardingStrategy.HYBRID_SHARD
    return FullyShardedDataParallel(
        model, sharding_strategy=strategy, device_mesh=mesh.dp, device_id=mesh.device
    )


@pytest.mark.layouts(of=layouts.hsdp)
def test_fsdp1_hybrid_shard(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """FSDP1's `HYBRID_SHARD` reduces gradients among the shards, and then among the replicas."""
    task = models.mlp()

    parity.train(task, hybrid_shard(task.build(mesh.device), mesh), steps=3)


@pytest.mark.layouts(of=layouts.all_replicas)
def test_fsdp1_hybrid_one_shard(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence
) -> None:
    """Replicas reduce their gradients also where each is one rank, as on nodes with one device."""
    evidence.known_fault = known.fsdp1_one_shard(mesh.dp.size())
    task = models.mlp()
    model = hybrid_shard(task.build(mesh.device), mesh)

    for step in parity.start(task, model).steps(1):
        step.forward().backward()
        step.compare_gradients(what=known.AS_TORCH_LEAVES_IT)
        average_gradients(model.parameters(), mesh.both["rep"])
        step.compare_gradients()


@pytest.mark.layouts(of=layouts.pipeline)
@pytest.mark.parametrize("order", [*ONE_STAGE_EACH, *TWO_STAGES_EACH])
@pytest.mark.beyond_gloo
def test_pipeline(mesh: Mesh2D, parity: Parity, models: Models, order: type) -> None:
    """Stages that are each FSDP2 over TP train the whole model as one process does."""
    pipeline = Pipeline(mesh, order)
    task = models.mlp(blocks=pipeline.stages, rows=4 * pipeline.microbatches)
    model = tp_mlp(task, mesh)
    stages = pipeline.cut(model)
    reshard = order not in SPLIT_BACKWARD  # or the second part finds no weights, and says nothing
    for stage in stages:
        fully_shard(stage[0], mesh=mesh.dp, reshard_after_forward=reshard)
        fully_shard(stage, mesh=mesh.dp)
    training = parity.start(task, model)
    pipeline.start(training, stages)

    for step in training.steps(3):
        pipeline.run(step)
        step.update()


@pytest.mark.layouts(of=layouts.pipeline_dp)
@pytest.mark.parametrize("order", TWO_STAGES_EACH)
@pytest.mark.beyond_gloo
def test_pipeline_over_ddp(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, order: type
) -> None:
    """Each stage's replicas reduce their gradients after its last microbatch."""
    pipeline = Pipeline(mesh, order)
    task = models.mlp(blocks=pipeline.stages, rows=4 * pipeline.microbatches)
    model = task.build(mesh.device)
    stages = [DistributedDataParallel(stage, device_mesh=mesh.dp) for stage in pipeline.cut(model)]
    training = parity.start(task, model)
    # The pass in which torch would find out this shape leaves DDP's reducer broken.
    microbatch = torch.empty_like(task.batch()[0][:4], device=mesh.device)
    pipeline.start(training, stages, between=microbatch)

    for step in training.steps(3):
        pipeline.run(step)
        if order in SPLIT_BACKWARD and mesh.dp.size() > 1:
            evidence.known_fault = known.ZERO_BUBBLE_DDP
            step.compare_gradients(what=known.AS_TORCH_LEAVES_IT)
            average_gradients(model.parameters(), mesh.dp)
        step.update()


@pytest.mark.layouts(of=layouts.pipeline_dp)
@pytest.mark.beyond_gloo
def test_pipeline_accumulation(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Under FSDP2, the gradients of two steps of the schedule add up before one update."""
    pipeline = Pipeline(mesh, schedules.Schedule1F1B)
    task = models.mlp(blocks=pipeline.stages, rows=4 * pipeline.microbatches)
    model = task.build(mesh.device)
    stages = pipeline.cut(model)
    for stage in stages:
        fully_shard(stage, mesh=mesh.dp)
    training = parity.start(task, model)
    pipeline.start(training, stages, loss_scale=1 / (2 * pipeline.microbatches), scale_grads=False)

    for step in training.steps(2):
        for half in (slice(0, None, 2), slice(1, None, 2)):
            pipeline.run(step, half)
        step.update()


@pytest.mark.layouts(of=layouts.pipeline_dp)
@pytest.mark.beyond_gloo
def test_pipeline_accumulation_scaled(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence
) -> None:
    """They add up too where the schedule averages over the microbatches, as by default."""
    pipeline = Pipeline(mesh, schedules.Schedule1F1B)
    evidence.known_fault = known.pipeline_rescales(pipeline.microbatches)
    task = models.mlp(blocks=pipeline.stages, rows=4 * pipeline.microbatches)
    model = task.build(mesh.device)
    stages = pipeline.cut(model)
    training = parity.start(task, model)
    pipeline.start(training, stages, loss_scale=1 / 2)

    for step in training.steps(1):
        pipeline.run(step)
        pipeline.run(step)
        average_gradients(model.parameters(), mesh.dp)
        step.compare_gradients()


@pytest.mark.layouts(of=layouts.five_way)
@pytest.mark.beyond_gloo
def test_five_way(mesh: Mesh2D, parity: Parity, models: Models) -> None:
    """Pipeline, data, context, tensor and expert parallel together."""
    cp, dense = mesh.both["cp"], flattened(mesh)
    pipeline = Pipeline(mesh, schedules.ScheduleInterleaved1F1B)
    rows, layers = pipeline.microbatches, pipeline.stages
    task = models.moe(ep=cp.size(), cp=cp.size(), layers=layers, rows=rows, tied=False)
    model = task.build(mesh.device)
    split_transformer(model, dense.tp, sequence_parallel=False)
    stages = pipeline.cut(model)
    for experts in split_experts(model, mesh.both["cp", "tp"]):
        fully_shard(experts, mesh=mesh.dp)
    for stage in stages:
        fully_shard(stage, mesh=dense.dp)
    training = parity.start(task, model)
    pipeline.start(training, stages)

    for step in training.steps(2):
        with ring(model, cp, step.inputs.size(1)) as positions:
            step.keep_positions(positions)
            pipeline.run(step)
        step.update()

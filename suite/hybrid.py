"""Meshes with more than data and tensor parallel: HSDP and pipelines."""

import pytest
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from meshproof.testing import Evidence, Mesh2D, Parity
from meshproof.testing.training import layouts
from meshproof.testing.training.mlp import keep_stage, split_mlp
from meshproof.testing.training.models import Models, blocks_of
from meshproof.testing.training.task import adamw
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import shard_by_block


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


@pytest.mark.layouts(of=layouts.pipeline)
@pytest.mark.parametrize("order", [Schedule1F1B, ScheduleGPipe], ids=["1f1b", "gpipe"])
@pytest.mark.beyond_gloo
def test_pipeline(
    mesh: Mesh2D, parity: Parity, models: Models, evidence: Evidence, order: type[ScheduleGPipe]
) -> None:
    """Stages that are each FSDP2 over TP train the whole model as one process does."""
    pp = mesh.both["pp"]
    index, stages, microbatches = pp.get_local_rank(), pp.size(), pp.size() + 1
    task = models.mlp(blocks=stages, rows=4 * microbatches)
    model = task.build(mesh.device)
    elsewhere = keep_stage(model, index, stages)
    split_mlp(model, mesh.tp)
    fully_shard(blocks_of(model)[index], mesh=mesh.dp)
    fully_shard(model, mesh=mesh.dp)
    training = parity.start(task, model)
    training.elsewhere = elsewhere
    stage = PipelineStage(model, index, stages, mesh.device, group=pp.get_group())
    schedule = order(stage, microbatches, loss_fn=training.weighted_loss)

    for step in training.steps(3):
        inputs = [step.inputs] if stage.is_first else []
        output = schedule.step(*inputs, target=step.targets if stage.is_last else None)
        if stage.is_last:
            step.compare("output", output, step.expected.output)
        else:
            evidence.pass_over()
        step.update()

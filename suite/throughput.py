"""How fast a Llama-style model trains in bfloat16, under FSDP2 over tensor parallel."""

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.distributed.tensor.parallel import loss_parallel

from meshproof.health.monitor import Monitor
from meshproof.testing import Evidence, Mesh2D, Parity, World
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.hardware.verification import DeviceVerifier
from meshproof.testing.throughput import compute, sizes
from meshproof.testing.throughput.timing import Throughput, task_on
from meshproof.testing.training.transformer import split_transformer
from meshproof.testing.training.wrapping import shard_by_block

pytestmark = pytest.mark.usefixtures("in_bfloat16")


def parallelize(model: nn.Module, mesh: Mesh2D, precision: torch.dtype = torch.bfloat16) -> None:
    split_transformer(model, mesh.tp, sequence_parallel=True, shard_logits=True)
    shard_by_block(model, mesh.dp, mp_policy=MixedPrecisionPolicy(precision, torch.float32))


@pytest.mark.scope("device")
def test_compute(
    lone_layer: compute.LoneLayer,
    verifier: DeviceVerifier,
    load_profile: LoadProfile,
    store_exchange: StoreExchange,
    evidence: Evidence,
    monitor: Monitor,
) -> None:
    """A layer of the model is right, and trains about as fast as on like devices.

    A straggler makes every rank's steps long. Here nobody waits, so it alone is slow.
    """
    verifier.close("a layer", lone_layer.first_tokens, lone_layer.reference(), compute.TOLERANCE)
    with monitor.under_load():
        compute.compare_with_peers(lone_layer, load_profile, store_exchange, evidence)
    verifier.steady("a layer", lone_layer.step)


@pytest.mark.beyond_gloo
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def test_parity(mesh: Mesh2D, parity: Parity, seed: int, precision: torch.dtype) -> None:
    """The recipe that is timed trains a small model as one process does."""
    task = task_on(mesh, sizes.divisible(sizes.SMALL, mesh.tp.size()), seed)
    model = task.build(mesh.device)
    parallelize(model, mesh, precision)

    for step in parity.start(task, model, precision=precision).steps(2):
        with loss_parallel():
            step.forward().backward()
        step.update()


@pytest.mark.beyond_gloo
def test_tokens(world: World, mesh: Mesh2D, throughput: Throughput) -> None:
    """At a size that fills the devices, the loss falls and replicas keep the same bits.

    It is timed over the whole world, and then within each node.
    """
    whole = throughput.train(mesh, parallelize)
    alone = throughput.train(throughput.node_mesh(mesh), parallelize) if world.nodes > 1 else None

    for timed in filter(None, (whole, alone)):
        throughput.require_identical_replicas(timed)
        throughput.require_falling_loss(timed)
    throughput.record(whole, within_node=alone)

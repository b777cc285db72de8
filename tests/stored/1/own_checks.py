"""A user's checks, which take every fixture and member that the release's manual names.

They expect `--nodes=2 --ranks-per-node=2 --device=cpu --profile=smoke --seed=7 --shared-dir=DIR`.
"""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


def model():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))


def batch():
    return torch.randn(4, 8), torch.randn(4, 8)


def test_world(world, seed):
    assert (world.rank, world.size) == (dist.get_rank(), dist.get_world_size())
    assert (world.nodes, world.ranks_per_node) == (2, 2)
    assert (world.node, world.local_rank) == divmod(world.rank, 2)
    assert (world.device, world.backend, world.profile) == (torch.device("cpu"), "gloo", "smoke")
    assert isinstance(world.shared_dir, Path)
    assert world.shared_dir.is_dir()
    assert seed == 7


def test_mesh(world, mesh):
    assert all(isinstance(each, DeviceMesh) for each in (mesh.dp, mesh.tp, mesh.both))
    assert mesh.both.mesh.tolist() == [[0, 1], [2, 3]]
    assert (mesh.dp.get_local_rank(), mesh.tp.get_local_rank()) == (world.node, world.local_rank)
    assert mesh.device == world.device


def test_parity_with_defaults(mesh, parity):
    task = parity.task(model, batch)
    parity.train(task, fully_shard(task.build(mesh.device), mesh=mesh.dp), steps=2)


def test_parity_with_every_argument(mesh, parity):
    task = parity.task(model=model, batch=batch, loss=nn.functional.smooth_l1_loss)
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32, torch.float32)
    parity.train(
        task=task,
        model=fully_shard(task.build(device=mesh.device), mesh=mesh.dp, mp_policy=policy),
        steps=2,
        optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.05),
        precision=torch.bfloat16,
    )


def test_parity_fails_a_wrong_model(mesh, parity):
    task = parity.task(model, batch)
    wrong = task.build(mesh.device)
    wrong[0].weight.data.mul_(1.01)
    parity.train(task, fully_shard(wrong, mesh=mesh.dp), steps=1)


def test_evidence_fails_and_goes_on(world, evidence):
    evidence.require(True, "this holds")
    evidence.require(holds=world.rank != 3, message="staged for rank 3")
    evidence.note(text="it went on")
    dist.barrier()


@pytest.mark.burn_in
def test_only_in_burn_in(world):
    assert world.profile == "burn-in"

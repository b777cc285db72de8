"""Training under FSDP2 and TP that goes wrong in ways which only an audit tells apart."""

import itertools

import pytest
import torch
from torch.distributed.fsdp import fully_shard

from meshproof.node.faults.changes import scaled
from meshproof.node.faults.injection import Injection
from meshproof.node.faults.kernels import KernelFault
from meshproof.testing import torch_dispatch
from meshproof.testing.training import layouts
from meshproof.testing.training.context_parallel import ring
from meshproof.testing.training.experts import split_experts
from meshproof.testing.training.mlp import split_mlp
from meshproof.testing.training.wrapping import average_gradients

GROSS = KernelFault("aten.gelu_backward", scaled(2, slice(None, None, 3)), torch.float32)
runs = itertools.count()


@pytest.fixture
def train(mesh, parity, models):
    def train_with(change=lambda model: None):
        task = models.mlp(16)
        model = task.build(mesh.device)
        split_mlp(model, mesh.tp)
        change(fully_shard(model, mesh=mesh.dp))
        parity.train(task, model, steps=2)

    return train_with


def test_wrong_plan(train):
    train(lambda model: model.head.register_forward_hook(lambda _, __, output: 2 * output))


def test_wrong_kernel_everywhere(train, world):
    with Injection(world.device) as injection:
        GROSS.inject(injection)
        train()


def test_changed_in_a_collective(train, world):
    def all_reduce(call, real):
        result = real()
        torch_dispatch.finish(result)
        torch_dispatch.tensors_in(result)[0].view(-1)[0] += world.rank == 1
        return result

    with torch_dispatch.beneath_kernel("c10d.allreduce_", world.device, all_reduce):
        train()


@pytest.mark.layouts(of=layouts.experts)
def test_changed_in_an_all_to_all(mesh, parity, models, world):
    def all_to_all(call, real):
        torch_dispatch.finish(result := real())
        if world.rank == 1 and torch_dispatch.in_backward():
            call.named("output")[:1] *= 2
        return result

    task = models.moe(ep=4)
    model = task.build(mesh.device)
    experts = {p for each in split_experts(model, mesh.both["ep", "tp"]) for p in each.parameters()}
    with torch_dispatch.beneath_kernel("c10d.alltoall_base_", world.device, all_to_all):
        for step in parity.start(task, model).steps(1):
            step.forward().backward()
            dense = [each for each in model.parameters() if each not in experts]
            average_gradients(dense, mesh.both["ep"])
            step.update()


@pytest.fixture
def train_in_a_ring(mesh, parity, models):
    def train(loss_scale):
        task = models.long_transformer(4)
        model = task.build(mesh.device)
        for step in parity.start(task, model).steps(1):
            with ring(model, mesh.both["cp"], step.inputs.size(1)) as positions:
                step.keep_positions(positions)
                (loss_scale * step.forward()).backward()
            average_gradients(model.parameters(), mesh.both["cp"])
            step.update()

    return train


@pytest.mark.layouts(of=layouts.context)
def test_changed_in_a_send(train_in_a_ring, world):
    def send(call, real):
        if world.rank == 2 and torch_dispatch.in_backward():
            call.named("tensors")[0].data.mul_(1.01)
        return real()

    with torch_dispatch.beneath_kernel("c10d.send", world.device, send):
        train_in_a_ring(1)


@pytest.mark.layouts(of=layouts.context)
def test_sends_of_a_wrong_plan(train_in_a_ring):
    train_in_a_ring(2)


def test_once(train, world):
    with Injection(world.device) as injection:
        if not next(runs) and world.rank == 0:
            GROSS.inject(injection)
        train()


def test_wrong_device(train, world):
    with Injection(world.device) as injection:
        if world.rank == 3:
            GROSS.inject(injection)
        train()

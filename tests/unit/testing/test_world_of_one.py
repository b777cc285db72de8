"""The reference never communicates. Its group here has four ranks, and no back end at all."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

from meshproof.testing.training.check.alone import Alone
from meshproof.testing.training.check.plain import PlainModel
from meshproof.testing.training.check.recipe import Recipe


@pytest.fixture
def group(monkeypatch):
    made = dist.ProcessGroup(dist.HashStore(), 2, 4)
    world = dist.distributed_c10d._world
    monkeypatch.setattr(world, "default_pg", made)
    monkeypatch.setitem(world.pg_group_ranks, made, {rank: rank for rank in range(4)})
    monkeypatch.setitem(world.pg_map, made, ("none", None))
    return made


def test_collectives_are_those_of_one_rank(group):
    own = torch.tensor([1.0, 2.0])
    with pytest.raises(RuntimeError, match=r"[Nn]o backend"):
        dist.all_reduce(own)
    with Alone().applied():
        assert (dist.get_rank(), dist.get_world_size(), group.size()) == (0, 1, 1)
        dist.all_reduce(own)
        dist.broadcast(own, 0, async_op=True).wait()
        gathered, scattered, exchanged = torch.zeros(3, 2)
        dist.all_gather([gathered], own)
        dist.reduce_scatter(scattered, [own])
        dist.all_to_all_single(exchanged, own)
        summed = torch.ops._c10d_functional.all_reduce(own, "sum", "any name")
        with pytest.raises(RuntimeError, match="sized for several ranks"):
            dist.all_gather([gathered] * 4, own)
    assert [each.tolist() for each in (own, gathered, scattered, exchanged, summed)] == [[1, 2]] * 5
    assert (dist.get_rank(), dist.get_world_size()) == (2, 4)


@pytest.mark.usefixtures("group")
def test_a_sharded_optimizer_updates_everything_at_the_rate_of_the_true_world():
    def optimizer(model):
        rate = 0.25 * dist.get_world_size()
        return ZeroRedundancyOptimizer(list(model.parameters()), torch.optim.SGD, lr=rate)

    def loss(output, batch):
        dist.all_reduce(count := torch.ones(()))
        return output.sum() / count

    def clip(model):
        dist.all_reduce(model.bias.grad)

    recipe = Recipe(lambda: nn.Linear(2, 2), print, print, loss, optimizer, clip=clip)
    plain = PlainModel(recipe, 0, torch.ones(2))
    before = plain.parameters()
    ones = {name: torch.ones_like(each) for name, each in before.items()}
    plain.update(ones, ones)
    assert all(after.equal(before[name] - 1) for name, after in plain.parameters().items())

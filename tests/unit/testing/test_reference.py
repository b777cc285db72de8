from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshproof.testing.training.models import Models
from meshproof.testing.training.reference import Reference, reference_for
from meshproof.testing.training.task import DataSplit, adam, sgd


def models(seed=0):
    return Models(2, 2, torch.device("cpu"), seed)


@given(st.integers(1, 5000))
def test_the_reference_needs_at_most_eight_batches(size):
    weights = DataSplit(size, 0).batch_weights()
    assert len(weights) == min(size, 8)
    assert sum(weights) == pytest.approx(sum(DataSplit(size, r).weight for r in range(size)) / size)


def test_no_two_ranks_contribute_the_same():
    assert len({DataSplit(4096, rank).weight for rank in range(4096)}) == 4096


@pytest.mark.parametrize("size", [1, 3, 21])
def test_its_gradient_is_the_mean_of_what_each_rank_computes(size):
    task = models().mlp()
    model = task.build().double()
    for split in (DataSplit(size, rank) for rank in range(size)):
        inputs, targets = (tensor.double() for tensor in task.data(1, split.batch))
        (split.weight * task.loss(model(inputs), targets) / size).backward()
    truth = Reference(task, sgd, DataSplit(size, 0)).step(1)
    torch.testing.assert_close(truth.gradients, {n: p.grad for n, p in model.named_parameters()})


def test_it_clips_as_torch_does():
    task = replace(models().mlp(), max_norm=0.01)
    model = task.build().double()
    inputs, targets = (tensor.double() for tensor in task.data(1, 0))
    (DataSplit(1, 0).weight * task.loss(model(inputs), targets)).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    truth = Reference(task, sgd, DataSplit(1, 0)).step(1)
    torch.testing.assert_close(truth.norm, norm)
    torch.testing.assert_close(truth.gradients, {n: p.grad for n, p in model.named_parameters()})


def test_weights_and_data_depend_on_the_seed_alone_and_leave_the_generator_as_it_was():
    before = torch.get_rng_state()
    first, other = models(1).mlp(), models(2).mlp()
    assert first.build().head.weight.equal(first.build().head.weight)
    assert not first.build().head.weight.equal(other.build().head.weight)
    batches = [first.data(1, 0), first.data(2, 0), first.data(1, 1), other.data(1, 0)]
    assert len({float(inputs.sum()) for inputs, _ in batches}) == 4
    assert torch.get_rng_state().equal(before)


def test_a_tied_weight_is_one_parameter_and_two_entries_of_the_state_dict():
    reference = Reference(models().transformer(layers=1), sgd, DataSplit(2, 0))
    assert "head.weight" not in reference.step(1).parameters
    assert reference.state_dict(1)["head.weight"] is reference.state_dict(1)["embedding.weight"]


def test_cases_that_train_alike_share_a_reference_until_others_push_it_out():
    split = DataSplit(2, 0)
    first = reference_for(models().mlp(), sgd, split)
    assert reference_for(models().mlp(), sgd, split) is first
    assert reference_for(models().mlp(), adam, split) is not first
    task = models().mlp()
    for seed in range(1, 40):
        reference_for(replace(task, seed=seed), sgd, split)
    assert reference_for(task, sgd, split) is not first

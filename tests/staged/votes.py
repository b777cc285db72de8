"""Votes among four ranks on a little work, with faults beneath the kernels of some."""

import contextlib
import os
import random

import pytest
import torch

from meshproof.node.faults.changes import flip, scaled, stuck
from meshproof.node.faults.injection import Injection
from meshproof.node.faults.kernels import KernelFault
from meshproof.testing import torch_dispatch
from meshproof.testing.sdc import digest, operations, trace
from meshproof.testing.sdc.inputs import Inputs
from meshproof.testing.sdc.work import Piece

pytestmark = pytest.mark.scope("device")

LOW_BIT = KernelFault("aten.mm", flip(0))
GROSS = KernelFault("aten.mm", scaled(1.5, slice(1)), torch.float32)
LANE = KernelFault("aten.tanh", stuck(2, slice(5, None, 32)))


def _anywhere(values):
    at = random.SystemRandom().randrange(len(values))
    flip(0, slice(at, at + 1))(values)


FLAKY = KernelFault("aten.mm", _anywhere)


@pytest.fixture
def hold(world, vote):
    def hold_with(faults):
        inputs = Inputs(str(world.device), torch.float32, "usual", 48, 32, False)
        work = [
            Piece(each, inputs, 7) for each in (operations.products, operations.transcendentals)
        ]
        with Injection(world.device) as injection:
            if world.rank in faults:
                faults[world.rank].inject(injection)
            vote.hold(work)

    return hold_with


@contextlib.contextmanager
def threads(count):
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(1)


def test_one_lane(hold):
    hold({2: LANE})


def test_two_faults(hold):
    hold({0: LOW_BIT, 3: LANE})


def test_wrong_majority(hold):
    hold(dict.fromkeys((0, 1, 3), GROSS))


def test_tie_that_the_host_settles(hold):
    hold(dict.fromkeys((0, 1), GROSS))


def test_tie_within_rounding(hold):
    hold(dict.fromkeys((2, 3), LOW_BIT))


def test_flaky_half(hold):
    hold(dict.fromkeys((0, 2), FLAKY))


def test_flaky_everywhere(hold):
    hold(dict.fromkeys(range(4), FLAKY))


def test_fault_behind_a_flaky_operation(hold, world):
    with Injection(world.device) as injection:
        FLAKY.inject(injection)
        hold({1: LANE})


def test_refused_as_not_deterministic(hold, world):
    def refusing(call, real):
        if torch.are_deterministic_algorithms_enabled():
            raise RuntimeError("mv does not have a deterministic implementation, but you set ...")
        return real() + int.from_bytes(os.urandom(2), "big")

    with torch_dispatch.beneath_kernel("aten.mv", world.device, refusing):
        hold({})


def test_wrong_digests(hold, monkeypatch):
    def as_on_an_accelerator(values, weights):
        return digest.weighted_sum(torch.frombuffer(bytearray(values), dtype=torch.uint8), weights)

    monkeypatch.setattr(trace, "digest", as_on_an_accelerator)
    hold({1: KernelFault("aten.mul.Tensor", flip(0), torch.int64)})


def test_precision_that_some_lack(vote, workload, world):
    vote.hold([] if world.rank < 2 else workload.sample()[1:3])


def test_healthy_with_no_peer(hold, world):
    with threads(2 if world.rank == 3 else 1):
        hold({})


def test_flaky_with_no_peer(hold, world):
    with threads(2 if world.rank == 3 else 1):
        hold({3: KernelFault("aten.mm", flip(0), every=2, once=True)})

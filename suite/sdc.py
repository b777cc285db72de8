"""Silent data corruption. Like devices run the same work, and vote on every operation's bits."""

import time

import pytest
import torch

from meshproof.testing import World, devices
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.products import PRECISIONS, Precision
from meshproof.testing.sdc.vote import Vote
from meshproof.testing.sdc.work import Workload

pytestmark = pytest.mark.scope("device")

each_precision = pytest.mark.parametrize("precision", PRECISIONS, ids=lambda each: each.name)


@each_precision
def test_training(vote: Vote, workload: Workload, precision: Precision) -> None:
    """A transformer with experts takes the same steps as on its peers."""
    vote.hold(workload.training(precision))


@each_precision
def test_operations(vote: Vote, workload: Workload, precision: Precision) -> None:
    """So does each kind of operation and its backward pass, on values of every size."""
    vote.hold(workload.sweep(precision))


@pytest.mark.smoke
@pytest.mark.gate
def test_under_load(
    world: World, vote: Vote, workload: Workload, load_profile: LoadProfile
) -> None:
    """And they still do when matrix products have just made the device hot."""
    work, dtype = workload.sample(), devices.training_dtype(world.device)
    matrix = torch.randn(2 * [load_profile.side], device=world.device).to(dtype)

    def heat() -> None:
        until = time.monotonic() + load_profile.load_seconds / len(work)
        while time.monotonic() < until:
            devices.synchronize(world.device)
            for _ in range(10):  # still running when the work is queued
                matrix @ matrix

    vote.hold(work, before_each=heat)

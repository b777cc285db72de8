"""A user's check of the device alone, which finds the fault that also upsets their training."""

import pytest

from meshproof.testing import Evidence, World


def test_training(world: World, evidence: Evidence):
    evidence.require(False, "every rank gets wrong values")


@pytest.mark.scope("device")
def test_kernel(world: World):
    assert world.rank != 1, "the kernel is wrong"


@pytest.mark.scope("nightly")
def test_a_mark_of_the_same_name_that_means_something_else():
    pass

"""The last rank's products take far longer from here on. It sleeps, and so uses no more CPU."""

import contextlib
import time

import pytest

from meshproof.testing.torch_dispatch import beneath_kernel

_FOR_GOOD = contextlib.ExitStack()


def _sleepy(_, real):
    began, result = time.thread_time(), real()
    time.sleep(3 * (time.thread_time() - began))
    return result


@pytest.mark.scope("health")  # so that it comes first
def test_slow_down(world):
    if world.rank == world.size - 1:
        _FOR_GOOD.enter_context(beneath_kernel("aten.mm.default", world.device, _sleepy))

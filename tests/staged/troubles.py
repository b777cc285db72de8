"""Checks that misbehave on purpose. Tests pass it to `--checks`, or put it in an image."""

import ctypes
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist


def add_up(world):
    total = torch.ones(1, device=world.device)
    dist.all_reduce(total)
    return int(total)


def hang():
    time.sleep(3600)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def segfault():
    ctypes.string_at(0)


def exception():
    raise ValueError("staged <trouble>")


def exit_0():
    os._exit(0)


@pytest.mark.parametrize("then", ["strike", "healthy"])
@pytest.mark.parametrize("culprit", [0, 3], ids="rank{}".format)
@pytest.mark.parametrize("trouble", [hang, kill, segfault, exception, exit_0])
def test_trouble(world, trouble, culprit, then):
    add_up(world)
    if then == "strike" and world.rank == culprit:
        trouble()
    assert add_up(world) == world.size

"""One stand-in device hangs or dies, wherever its rank then blocks."""

import os
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist


def synchronize(world):
    torch.accelerator.synchronize(world.device)


def compare_then_meet(world):
    values = torch.ones(2, device=world.device)
    assert torch.equal(values, values)
    dist.all_reduce(values)


@pytest.mark.parametrize("then", [synchronize, compare_then_meet])
def test_hang(world, then):
    if world.rank == 1:
        torch.standin.hang()
    then(world)


def test_backward(world):
    def stuck_hook(gradient):
        if world.rank == 1:
            time.sleep(3600)

    weight = torch.ones(2, device=world.device, requires_grad=True)
    weight.register_hook(stuck_hook)
    weight.sum().backward()


def test_xid(world):
    """The driver reports it, and a moment later the process is dead."""
    if world.rank == 1:
        with Path(os.environ["STANDIN_NVML"]).open("a") as driver:
            driver.write("1 xid 79\n")
        time.sleep(2)
        os.abort()

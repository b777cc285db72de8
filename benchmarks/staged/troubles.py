"""The checks that `recovery` runs. Each trouble prints the time at which it strikes."""

import os
import signal
import time

import torch
import torch.distributed as dist

from meshproof.testing.world import World


def _meet() -> None:
    dist.all_reduce(torch.ones(1))


def test_crash(world: World) -> None:
    _meet()
    if world.rank == world.size - 1:
        print(f"triggered at {time.time()}")
        os.kill(os.getpid(), signal.SIGKILL)
    _meet()


def test_exception(world: World) -> None:
    _meet()
    if world.rank == world.size - 1:
        print(f"triggered at {time.time()}")
        raise RuntimeError("staged")
    _meet()


def test_hang(world: World) -> None:
    if world.rank == world.size - 1:
        print(f"triggered at {time.time()}")
        time.sleep(3600)
    _meet()


def test_healthy() -> None:
    _meet()

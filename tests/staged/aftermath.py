"""Troubles that could spill over into the next case. Tests pass this file to `--checks`."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def test_assertion_before_a_new_group(world):
    assert world.rank == 0
    dist.new_group([0])


def test_new_group_afterwards():
    dist.all_reduce(torch.ones(1), group=dist.new_group([0, 1]))


def test_victim_whose_error_is_wrapped(world):
    if world.rank == 1:
        dist.destroy_process_group()
        raise ValueError("the first cause")
    try:
        dist.all_reduce(torch.ones(1))
    except RuntimeError as error:
        raise RuntimeError("failed to run a stage") from error


def test_stand_in_for_the_watchdog_on_a_broken_device(world):
    if world.rank == 1:
        said = "watchdog thread terminated with exception: CUDA error: uncorrectable ECC error"
        print(said, file=sys.stderr)
        os.abort()
    dist.all_reduce(torch.ones(1))


def test_wrapper_is_killed(world):
    if world.rank == 0:
        print(f"orphan {os.getpid()}")
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(3600)

"""Checks whose troubles are easy to pin on the wrong rank. Tests pass this file to `--checks`."""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist


def test_skipped_collective(world):
    dist.barrier()
    if world.rank != 2:
        dist.all_reduce(torch.ones(1))


def test_assertion_before_a_collective(world):
    assert world.rank != 1, "wrong on one rank"
    dist.all_reduce(torch.ones(1))


def test_hang_that_holds_the_interpreter(world, mesh):
    if world.rank == 1:
        ctypes.PyDLL(None).sleep(3600)
    dist.all_reduce(torch.ones(1), group=mesh.tp.get_group())
    dist.all_reduce(torch.ones(1), group=mesh.dp.get_group())


def test_abort_by_a_stand_in_for_the_nccl_watchdog(world):
    if world.rank == 3:
        time.sleep(3600)
    if world.rank == 0:
        time.sleep(1)
        print("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL", file=sys.stderr)
        os.abort()
    dist.all_reduce(torch.ones(1))


def test_everyone_hangs():
    time.sleep(3600)


def test_slow_but_healthy(world):
    while True:
        time.sleep(0.02 if world.rank == 1 else 0)
        dist.all_reduce(torch.ones(1))


def test_last(world):
    dist.barrier()

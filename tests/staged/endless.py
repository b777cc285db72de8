"""A check that passes, then one that keeps the world busy. Tests pass this file to `--checks`."""

import time

import torch
import torch.distributed as dist


def test_first(world):
    dist.barrier()


def test_endless(world):
    print("under way")
    while True:
        dist.all_reduce(torch.ones(1))
        time.sleep(0.1)


def test_never_reached(world):
    dist.barrier()

"""Importing it gives one rank a fault of its hardware, as `BAD_RANK=FAULT:RANK` says."""

import os
import time

import torch
import torch.distributed as dist

from meshproof.testing import torch_private

FAULT, _, RANK = os.environ["BAD_RANK"].partition(":")
LARGE = 1 << 20


def wrap(owner, name, wrapper):
    real = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: wrapper(lambda: real(*a, **k), *a))


def miscompute(call, *_):
    result = call()
    local = result.to_local() if hasattr(result, "to_local") else result
    local.data.view(-1)[0] *= 1.01
    return result


def flip(tensor):
    if tensor.nbytes >= LARGE:
        tensor.view(-1).view(torch.uint8)[4097] ^= 1


def flip_result(call, result, *_):
    work = call()
    flip(result)
    return work


def flip_received(call, operations):
    for work in call():
        work.wait()
    flip(next(each.tensor for each in operations if each.op is dist.irecv))
    return []


def flip_sent(call, operations):
    for each in operations:
        if each.op is dist.isend:
            each.tensor = each.tensor.clone()
            flip(each.tensor)
    return call()


def dawdle(call, *_):
    began, result = time.perf_counter(), call()
    if isinstance(result, list):
        result = [work for work in result if not work.wait()]
    time.sleep(4 * (time.perf_counter() - began))
    return result


def stall(call, operations):
    """The link to rank 1 swallows all that is sent."""
    if operations[0].peer == 1:
        time.sleep(5)
    return call()


if os.environ.get("RANK") == RANK:
    if FAULT == "miscompute":
        wrap(torch, "matmul", miscompute)
        wrap(torch.nn.functional, "linear", miscompute)
    elif FAULT == "flip_received":
        wrap(dist, "batch_isend_irecv", flip_received)
        wrap(dist, "all_reduce", flip_result)
        wrap(*torch_private.site("all-gather"), flip_result)
    elif FAULT == "flip_sent":
        wrap(dist, "batch_isend_irecv", flip_sent)
    elif FAULT == "slow_device":
        wrap(torch, "matmul", dawdle)
    elif FAULT == "slow_nic":
        wrap(dist, "batch_isend_irecv", dawdle)
    elif FAULT == "dead_link":
        wrap(dist, "batch_isend_irecv", stall)


def test_nothing():
    """pytest imports only a file that has a check."""

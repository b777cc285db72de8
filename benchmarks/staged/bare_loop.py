"""The fabric's largest all-reduce, timed with nothing of meshproof's around it."""

import time

import torch
import torch.distributed as dist

from meshproof.testing.evidence import Evidence

_BYTES, _CALLS = 16 << 20, 20


def test_bare_loop(evidence: Evidence) -> None:
    values, ranks = torch.zeros(_BYTES // 4), dist.get_world_size()
    for _ in range(3):
        dist.all_reduce(values)
    dist.barrier()
    began = time.perf_counter()
    for _ in range(_CALLS):
        dist.all_reduce(values)
    seconds = (time.perf_counter() - began) / _CALLS
    evidence.facts["bare_loop"] = str(_BYTES / seconds / 1e9 * 2 * (ranks - 1) / ranks)

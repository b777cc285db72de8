"""The least that shows a world to work. Tests pass this file to `--checks`."""

import torch
import torch.distributed as dist


def test_every_rank_is_counted(world):
    count = torch.ones(1)
    dist.all_reduce(count)
    assert count.item() == world.size

"""What the ranks of a check tell each other, over a gloo group that the plan never uses."""

import functools
import pickle
from collections.abc import Mapping
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.testing.training.comparison import widened
from meshproof.testing.training.shards import Shard

T = TypeVar("T")


class Peers:
    """Every rank of the world must make each call. Without a process group, the world is one."""

    def __init__(self) -> None:
        started = dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if started else (0, 1)
        self._group = _group_beside(dist.group.WORLD) if self.size > 1 else None

    def gather(self, value: T) -> list[T]:
        """Each rank's. Unlike `all_gather_object`, it does not pad all to the largest."""
        own = pickle.dumps(value)
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(own)
        ends = [0, *self._summed(sizes).cumsum(0).tolist()]
        every = bytearray(ends[-1])
        every[ends[self.rank] : ends[self.rank + 1]] = own
        self._summed(torch.frombuffer(every, dtype=torch.uint8))
        return [pickle.loads(every[ends[rank] : ends[rank + 1]]) for rank in range(self.size)]

    def assemble(
        self, shards: Mapping[str, Shard], like: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """The whole tensors in float64, with replicas averaged. One that no rank has is absent."""
        sizes = [whole.numel() for whole in like.values()]
        both = torch.zeros(2, sum(sizes), dtype=torch.float64)
        parts = dict(zip(like, both.split(sizes, dim=1), strict=True))
        for name, (values, holders) in parts.items():
            if name in shards and (places := shards[name].places_in(like[name].shape)) is not None:
                values[places], holders[places] = widened(shards[name].values).flatten(), 1.0
        self._summed(both)
        return {
            name: (values / holders.clamp(min=1)).view(like[name].shape)
            for name, (values, holders) in parts.items()
            if holders.any()
        }

    def _summed(self, tensor: Tensor) -> Tensor:
        if self._group and tensor.numel():
            self._group.allreduce([tensor]).wait()
        return tensor


@functools.lru_cache(maxsize=1)
def _group_beside(_world: object) -> dist.ProcessGroup:
    group: dist.ProcessGroup = dist.new_group(backend="gloo")
    return group

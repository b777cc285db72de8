"""Whether all copies of a weight have the same bits. Ranks tell each other through the store."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule

from meshproof.core.grouping import grouped
from meshproof.core.text import name_ranks
from meshproof.testing.sdc.digest import digest, readable, weights_on
from meshproof.testing.training.mesh import Mesh2D
from meshproof.testing.training.shards import Chunk, shard_of


class Copies(NamedTuple):
    """What one rank holds."""

    dp_group: int  # each by its first rank
    tp_group: int
    gathered: int  # a digest of the weights that FSDP gathers, alike in `dp_group`
    norms: int  # and of its shards of the norms, alike in `tp_group`
    current: bool  # its own shards are among the gathered weights, and in their place


@torch.no_grad()
def copies_in(model: nn.Module, mesh: Mesh2D) -> Copies:
    shards, own = dict(model.named_parameters()), Chunk(0, mesh.dp.size(), mesh.dp.get_local_rank())
    digests, current = [], True
    for name, whole in _gathered(model):
        digests.append(_digest([whole]))
        shard = shard_of(shards[name]).values.to(whole.dtype)
        current &= torch.equal(own.of(whole).flatten(), shard.flatten())
    norms = _digest(shard_of(shard).values for shard in shards.values() if shard.ndim == 1)
    gathered = zlib.crc32(repr(digests).encode())
    return Copies(int(mesh.dp.mesh[0]), int(mesh.tp.mesh[0]), gathered, norms, current)


def sums_in_one_order(dp: int, backend: str) -> bool:
    """Each rank of TP has its own group for FSDP, and NCCL may lay out each one's ring anew."""
    return dp <= 2 or backend == "gloo"


def flaw_in(ranks: Sequence[Copies], along_tp: bool) -> str:
    """Empty if there is none. It does not tell whose fault it is, since wrong values spread."""
    if stale := [rank for rank, each in enumerate(ranks) if not each.current]:
        return f"the gathered weights lack the current shards of {name_ranks(stale)}"
    if odd := _apart((each.dp_group, each.gathered) for each in ranks):
        return f"FSDP gathered different weights on {odd}"
    if along_tp and (odd := _apart((each.tp_group, each.norms) for each in ranks)):
        return f"the norms' weights, which TP replicates, have come apart on {odd}"
    return ""


def _apart(digests: Iterable[tuple[int, int]]) -> str:
    """Two sides of the first group of ranks that disagrees."""
    groups = grouped((group, (value, rank)) for rank, (group, value) in enumerate(digests))
    for sides in map(grouped, groups.values()):
        if len(sides) > 1:
            few, *_, many = sorted(sides.values(), key=len)
            return f"{name_ranks(few)} and on {name_ranks(many)}"
    return ""


def _gathered(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """One unit at a time, as there may be no room for all."""
    shards = dict(model.named_parameters())
    for unit in model.modules():
        if isinstance(unit, FSDPModule):
            unit.unshard()
            for name, parameter in model.named_parameters():
                if parameter is not shards[name]:
                    yield name, shard_of(parameter).values
            unit.reshard()


def _digest(tensors: Iterable[Tensor]) -> int:
    each = [int(digest(readable(t), weights_on(str(t.device)))) for t in tensors if t.numel()]
    return zlib.crc32(repr(each).encode())

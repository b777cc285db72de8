"""What a rank holds of a tensor, and where that lies in the whole. Nothing here communicates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from meshproof.testing import torch_private

Pick = Callable[[nn.Parameter], Tensor | None]

_WRAPPERS = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod")


@dataclass(frozen=True)
class Chunk:
    """Piece `index` of `pieces` along a dimension. The last pieces may be short, or empty."""

    dim: int
    pieces: int
    index: int

    def of(self, whole: Tensor) -> Tensor:
        size = whole.size(self.dim)
        full = -(-size // self.pieces)
        start = min(size, full * self.index)
        return whole.narrow(self.dim, start, min(full, size - start))


@dataclass(frozen=True)
class Window:
    """A stretch of the flattened tensor, as FSDP1 deals them out among `pieces` ranks."""

    start: int
    length: int
    pieces: int

    def of(self, whole: Tensor) -> Tensor:
        return whole.flatten()[self.start : self.start + self.length]


@dataclass(frozen=True)
class Shard:
    values: Tensor
    cuts: tuple[Chunk | Window, ...] = ()

    @property
    def pieces(self) -> int:
        return math.prod(cut.pieces for cut in self.cuts)

    def slice_of(self, whole: Tensor) -> Tensor:
        for cut in self.cuts:
            whole = cut.of(whole)
        return whole


@torch.no_grad()
def shard_of(tensor: Tensor) -> Shard:
    """A plain tensor is whole on every rank."""
    if not isinstance(tensor, DTensor):
        return Shard(tensor)
    if any(placement.is_partial() for placement in tensor.placements):
        # A pending sum has no slice of the reference, so this one case needs a collective.
        summed = [Replicate() if p.is_partial() else p for p in tensor.placements]
        tensor = tensor.redistribute(placements=summed)
    return Shard(tensor.to_local(), _chunks(tensor.device_mesh, tensor.placements))


def _chunks(mesh: DeviceMesh, placements: Sequence[Placement]) -> tuple[Chunk, ...]:
    coordinate = mesh.get_coordinate()
    assert coordinate is not None
    plain: list[Chunk] = []
    strided: list[Chunk] = []
    for axis, placement in enumerate(placements):
        if not placement.is_replicate():
            chunk = Chunk(placement.dim, mesh.size(axis), coordinate[axis])  # type: ignore[attr-defined]
            (strided if torch_private.is_strided(placement) else plain).append(chunk)
    return (*plain, *reversed(strided))


class LocalShards:
    """A parallel model's parameters and gradients, under the names that the plain model has.

    Make it before the first forward: after that, a DDP+TP model lists no parameters at all.
    """

    def __init__(self, model: nn.Module) -> None:
        self._flat = {plain_name(p.name): p for p in torch_private.flat_pieces(model)}
        flattened = {id(t) for piece in self._flat.values() for t in (piece.flat, piece.original)}
        inner = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
        self._own = {
            plain_name(name): parameter
            for name, parameter in inner.named_parameters()
            if id(parameter) not in flattened
        }

    def parameters(self) -> dict[str, Shard]:
        return self.of(lambda parameter: parameter)

    def gradients(self) -> dict[str, Shard]:
        return self.of(lambda parameter: parameter.grad)

    @torch.no_grad()
    def of(self, pick: Pick) -> dict[str, Shard]:
        """Of tensors that are laid out as their parameters are, for those that have one."""
        shards = {name: _own_shard(p, pick) for name, p in self._own.items()}
        shards |= {name: _flat_shard(piece, pick) for name, piece in self._flat.items()}
        return {name: shard for name, shard in shards.items() if shard}


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _own_shard(parameter: nn.Parameter, pick: Pick) -> Shard | None:
    tensor = pick(parameter)
    if tensor is None:
        return None
    shard = shard_of(tensor)
    layout = torch_private.stored_layout(parameter)
    return replace(shard, cuts=_chunks(*layout)) if layout else shard


def _flat_shard(piece: torch_private.FlatPiece, pick: Pick) -> Shard | None:
    holder = piece.flat if piece.original is None else piece.original
    tensor = pick(holder)
    if tensor is None and not piece.length and holder.requires_grad:
        tensor = holder.new_empty(0)  # FSDP1 gives an empty piece no gradient and no state
    if tensor is None:
        return None
    values = shard_of(tensor).values.flatten()
    if piece.original is None:
        values = values[piece.offset : piece.offset + piece.length]
    chunks = _chunks(*piece.layout) if piece.layout else ()
    return Shard(values, (*chunks, Window(piece.start, piece.length, piece.group_size)))

"""What a rank holds of a tensor, and where that lies in the whole. Nothing here communicates."""

import functools
import math
from collections.abc import Callable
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
    parts: int = 1  # the dimension holds this many fused tensors, and each is cut so

    def of(self, whole: Tensor) -> Tensor:
        if self.parts > 1:
            cut = replace(self, parts=1).of
            return torch.cat([cut(part) for part in whole.chunk(self.parts, self.dim)], self.dim)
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

    def places_in(self, shape: torch.Size) -> Tensor | None:
        """Where its values lie in the flattened whole, or None if they do not fit one so shaped."""
        places = self.slice_of(torch.arange(shape.numel()).view(shape))
        return places.flatten() if places.numel() == self.values.numel() else None


def is_pending_sum(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor) and any(each.is_partial() for each in tensor.placements)


def shard_of(tensor: Tensor) -> Shard:
    """A plain tensor is whole on every rank."""
    if not isinstance(tensor, DTensor):
        return Shard(tensor)
    if torch.is_grad_enabled():  # most callers have turned it off, and doing so again is slow
        with torch.no_grad():
            return shard_of(tensor)
    if is_pending_sum(tensor):
        # A pending sum has no slice of the reference, so this one case needs a collective.
        summed = [Replicate() if p.is_partial() else p for p in tensor.placements]
        tensor = tensor.redistribute(placements=summed)
    return Shard(tensor.to_local(), _chunks(tensor.device_mesh, tensor.placements))


@functools.lru_cache(maxsize=256)
def _chunks(mesh: DeviceMesh, placements: tuple[Placement, ...]) -> tuple[Chunk, ...]:
    coordinate = mesh.get_coordinate()
    assert coordinate is not None
    every = [
        Chunk(each.dim, mesh.size(axis), coordinate[axis], torch_private.split_factor(each))  # type: ignore[attr-defined]
        for axis, each in enumerate(placements)
        if not each.is_replicate()
    ]
    first: list[Chunk] = []
    last: list[Chunk] = []
    for index, chunk in enumerate(every):
        later = [each for each in every[index + 1 :] if each.dim == chunk.dim]
        # This is how FSDP2 says that it shards what TP has cut, also where the pieces are uneven.
        if 1 < chunk.parts == math.prod(each.pieces for each in later if each.parts == 1):
            last.insert(0, replace(chunk, parts=1))
        else:
            first.append(chunk)
    return (*first, *last)


def is_misdescribed(tensor: DTensor) -> bool:
    """FSDP2 has no placement for sharding a dimension whose fused parts TP has each cut."""
    chunks = [c for c in _chunks(tensor.device_mesh, tensor.placements) if c.pieces > 1]
    return any(
        later.parts > 1 and later.dim == chunk.dim
        for index, chunk in enumerate(chunks)
        for later in chunks[index + 1 :]
    )


class LocalShards:
    """A parallel model's parameters and gradients, under the names that the plain model has.

    Make it before the first forward: after that, a DDP+TP model lists no parameters at all.
    """

    def __init__(self, model: nn.Module) -> None:
        self._flat = {plain_name(p.name): p for p in torch_private.flat_pieces(model)}
        flattened = {id(t) for piece in self._flat.values() for t in (piece.flat, piece.original)}
        self._own = {
            plain_name(name): parameter
            for name, parameter in _unwrapped(model).named_parameters()
            if id(parameter) not in flattened
        }

    def described(self) -> dict[str, nn.Parameter]:
        """The parameters that neither DDP nor FSDP1 has turned into plain pieces."""
        return {n: p for n, p in self._own.items() if not torch_private.stored_layout(p)}

    def trained(self) -> list[nn.Parameter]:
        """The tensors that hold the gradients, each once."""
        return list(dict.fromkeys([*self._own.values(), *(p.holder for p in self._flat.values())]))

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


def plain_modules(model: nn.Module) -> dict[str, nn.Module]:
    """Under the names that the plain model has. Of a module and its wrappers, the outermost."""
    modules: dict[str, nn.Module] = {}
    for name, module in _unwrapped(model).named_modules():
        modules.setdefault(plain_name(name), module)
    return modules


def plain_buffers(model: nn.Module) -> dict[str, Tensor]:
    return {plain_name(name): buffer for name, buffer in _unwrapped(model).named_buffers()}


def _unwrapped(model: nn.Module) -> nn.Module:
    inner = getattr(model, "_orig_mod", model)  # torch.compile may wrap DDP in its turn
    return inner.module if isinstance(inner, nn.parallel.DistributedDataParallel) else model


def _own_shard(parameter: nn.Parameter, pick: Pick) -> Shard | None:
    tensor = pick(parameter)
    if tensor is None:
        return None
    shard = shard_of(tensor)
    layout = torch_private.stored_layout(parameter)
    return replace(shard, cuts=_chunks(*layout)) if layout else shard


def _flat_shard(piece: torch_private.FlatPiece, pick: Pick) -> Shard | None:
    holder = piece.holder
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

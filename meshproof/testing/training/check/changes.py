"""What a step changes, apart from what rounding explains."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from meshproof.testing.training.comparison import widened
from meshproof.testing.training.shards import Shard

_WEAK = 0.01  # a singular value, relative to the matrix's norm, that 16 bits cannot resolve
_OWN_ERROR = 0.05  # of a change that is computed in 16 bits, before it is stored


def change_of(before: Tensor, after: Tensor) -> Tensor:
    """In float64. A mask's infinities do not change."""
    return torch.where(after == before, 0.0, after.double() - before.double())


def changes(
    shards: Mapping[str, Shard], before: Mapping[str, Tensor], after: Mapping[str, Tensor]
) -> tuple[dict[str, Shard], dict[str, Tensor]]:
    """What each tensor's change was, and should be. What storing it rounds away is no error."""
    found, expected = {}, {}
    for name, end in after.items():
        shard, start = shards[name], before.get(name)
        start = start if start is not None and start.shape == end.shape else torch.zeros_like(end)
        expected[name], found[name] = change_of(start, end), shard
        was, due = shard.slice_of(start).double(), shard.slice_of(end).double()
        if shard.values.shape == was.shape:
            now = widened(shard.values)
            rounded = (now - due).abs() <= _rounding(was, due, shard.values.dtype)
            found[name] = replace(shard, values=change_of(was, now.where(~rounded, due)))
    return found, expected


def is_lost_in_rounding(before: Tensor, after: Tensor, stored: torch.dtype) -> bool:
    """Whether `changes` would pass a tensor that had stayed as it was."""
    was, due = before.double(), after.double()
    return bool((change_of(was, due).abs() <= _rounding(was, due, stored)).all())


def _rounding(was: Tensor, due: Tensor, stored: torch.dtype) -> Tensor:
    size = torch.maximum(was.abs(), due.abs())
    if not stored.is_floating_point:
        return torch.zeros_like(size)
    kind = torch.finfo(stored)
    if kind.bits > 16:
        return 2 * kind.eps * size
    last_place = kind.eps * size.clamp(min=kind.tiny).log2().floor().exp2()
    return last_place + _OWN_ERROR * (due - was).abs()


def magnified_rounding(difference: Tensor, gradient: Tensor) -> Tensor:
    """The part of a difference of two updates that lies where the gradient has next to nothing.

    Muon scales every direction to one size, also those that hold only its own rounding.
    """
    left, sizes, right = torch.linalg.svd(gradient, full_matrices=False)
    strong = sizes >= _WEAK * sizes.norm()
    left, right = left[:, strong], right[strong]
    rest: Tensor = difference - left @ (left.T @ difference)
    rest -= rest @ right.T @ right
    return rest

"""Says which elements and bits of two results differ, and what pattern they form."""

import math

import torch
from torch import Tensor

from meshproof.core.text import some_of

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MOST_SHOWN = 3
_FEWEST_IN_A_PATTERN = 3


def bits_of(tensor: Tensor) -> Tensor:
    return tensor.view(_INTEGERS[tensor.itemsize])


def describe(own: Tensor, other: Tensor) -> list[str]:
    """Of two tensors on the CPU that have one shape and type. Empty if their bits are equal."""
    mine, theirs = bits_of(own).flatten(), bits_of(other).flatten()
    if not len(places := (mine != theirs).nonzero().flatten()):
        return []
    flipped = (mine ^ theirs)[places].long()
    bits = [bit for bit in range(8 * own.itemsize) if (flipped >> bit & 1).any()]
    which = f"bit {bits[0]}" if len(bits) == 1 else f"bits {some_of(map(str, bits), 12)}"
    lines = [f"{len(places)} of {own.numel()} elements differ, in {which} (0 is the lowest)"]
    indices = torch.stack(torch.unravel_index(places, own.shape or (1,)), 1)
    for place, index in zip(places[:_MOST_SHOWN].tolist(), indices, strict=False):
        found, wanted = (each.flatten()[place].item() for each in (own, other))
        lines.append(f"element {index.tolist()} is {found!r} here, and {wanted!r} there")
    if len(places) >= _FEWEST_IN_A_PATTERN:
        stuck = mine[places].long() >> bits[0] & 1
        found_patterns = _patterns(places, indices, own.shape)
        if len(bits) == 1 and stuck.min() == stuck.max():
            found_patterns.append(f"the bit is always {int(stuck[0])} here")
        lines.append(f"pattern: {'; '.join(found_patterns) or 'none was found'}")
    return lines


def _patterns(places: Tensor, indices: Tensor, shape: torch.Size) -> list[str]:
    if len(places) == shape.numel():
        return ["every element"]
    found = [
        f"all have index {int(column[0])} in dimension {dimension}"
        for dimension, column in enumerate(indices.t())
        if shape[dimension] > 1 and column.min() == column.max()
    ]
    # The lanes of a vector unit, or the threads of a warp, take elements in turn.
    period = math.gcd(*places.diff().unique().tolist())
    if int(places[-1] - places[0]) + 1 == len(places):
        found.append(f"one run, from element {int(places[0])}")
    elif period > 1:
        found.append(f"all lie at {int(places[0]) % period} modulo {period}")
    return found

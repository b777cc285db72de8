"""Small changes to a tensor's elements, for the faults of kernels and of messages alike."""

from collections.abc import Callable

import torch
from torch import Tensor

from meshproof.testing.sdc.differences import bits_of

Change = Callable[[Tensor], object]  # in place, of the elements in a row


def changed(tensor: Tensor, change: Change) -> Tensor:
    """A copy."""
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    change(copy.view(-1))
    return copy


def scale_largest(factor: float) -> Change:
    """Padding and true zeros would hide a factor."""
    return lambda values: values[int(values.abs().argmax())].mul_(factor)


def flip_lowest_bit(values: Tensor) -> None:
    """Of an element in the middle."""
    values.view(torch.uint8)[len(values) // 2 * values.element_size()] ^= 1


def flip(bit: int, at: slice = slice(-1, None)) -> Change:
    """A negative bit counts from the top."""
    return lambda values: bits_of(values)[at].bitwise_xor_(_mask(bit, values))


def stuck(bit: int, at: slice) -> Change:
    return lambda values: bits_of(values)[at].bitwise_or_(_mask(bit, values))


def scaled(factor: float, at: slice) -> Change:
    return lambda values: values[at].mul_(factor)


def _mask(bit: int, values: Tensor) -> int:
    width = 8 * values.itemsize
    return -(1 << width - 1) if bit % width == width - 1 and width > 8 else 1 << bit % width

"""A tensor's bits as one integer, on its device. A reproducer holds this source."""

import ctypes
import functools
import hashlib
import zlib

import torch
from torch import Tensor


@functools.cache
def weights_on(device: str) -> tuple[Tensor, ...]:
    random = bytearray(hashlib.shake_128().digest(1 << 20))
    return torch.frombuffer(random, dtype=torch.int64).view(2, -1).to(device).unbind()


def readable(tensor: Tensor) -> Tensor | bytes:
    """On the host, a copy of the memory: torch's calls would cost more than most operations."""
    if not tensor.is_cpu:
        return tensor
    dense = tensor.contiguous()
    address = dense.data_ptr()  # torch keeps no memory for some tensors of zeros
    return ctypes.string_at(address, dense.nbytes) if address else bytes(dense.nbytes)


def digest(values: Tensor | bytes | memoryview, weights: tuple[Tensor, ...]) -> Tensor | int:
    if isinstance(values, (memoryview, bytes)):  # quicker than to ask for a tensor
        return zlib.crc32(values)
    return weighted_sum(values, weights)


def weighted_sum(tensor: Tensor, weights: tuple[Tensor, ...]) -> Tensor:
    """Each word times a weight for its place, summed with wrap-around, which needs no order."""
    (inner, outer), size = weights, weights[0].numel()
    words = tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    if words.numel() % 4 == 0:
        words = (words.clone() if words.storage_offset() % 4 else words).view(torch.int32)
    rows, rest = divmod(words.numel(), size)
    total = ((words[rows * size :] if rows else words) * inner[:rest]).sum()
    if rows:
        total += ((words[: rows * size].view(rows, size) * inner).sum(1) * outer[:rows]).sum()
    return total

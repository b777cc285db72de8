"""Copies of outputs, as many as there is room for, since a fault may never strike again."""

import contextlib
import ctypes
import mmap
import sys
import weakref
from collections import defaultdict

import torch
from torch import Tensor

Copy = Tensor | memoryview

# By address. A call of `ctypes.memmove` takes longer than most copies.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")
_spare: defaultdict[int, list[mmap.mmap]] = defaultdict(list)  # blocks, by their size


class Copies:
    def __init__(self, device: torch.device, room: int) -> None:
        self._room, self._used = room, 0
        if device.type == "cpu" and room:
            self._block = _borrowed(room)

    def add(self, output: Tensor) -> Copy | None:
        start, size = self._used, output.nbytes
        if (end := start + size) > self._room:
            return None
        self._used = end
        if not output.is_cpu:
            return output.clone()
        dense = output.contiguous()
        address = dense.data_ptr()  # torch keeps no memory for some tensors of zeros
        copy = self._block[start:end]
        copy[:] = _MEMORY[address : address + size] if address else bytes(size)
        return copy


def _borrowed(size: int) -> memoryview:
    """Fresh pages take longer to fault in than to fill, so they are huge ones, and used again.

    The block is spare once no view of it is left.
    """
    if _spare[size]:
        block = _spare[size].pop()
    else:
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # not every kernel has them
            block.madvise(mmap.MADV_HUGEPAGE)
    loan = (ctypes.c_char * size).from_buffer(block)
    weakref.finalize(loan, _spare[size].append, block)
    return memoryview(loan).cast("B")

"""Copies of outputs, as many as there is room for, since a fault may never strike again."""

import contextlib
import ctypes
import mmap
import weakref
from collections import defaultdict

import torch
from torch import Tensor

Copy = Tensor | memoryview

_spare: defaultdict[int, list[mmap.mmap]] = defaultdict(list)  # blocks, by their size


class Copies:
    def __init__(self, device: torch.device, room: int) -> None:
        self._room, self._used = room, 0
        if device.type == "cpu" and room:
            self._block = _borrowed(room)
            self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._block))

    def add(self, output: Tensor) -> Copy | None:
        start, end = self._used, self._used + output.nbytes
        if end > self._room:
            return None
        self._used = end
        if not output.is_cpu:
            return output.clone()
        dense = output.contiguous()
        if address := dense.data_ptr():
            ctypes.memmove(self._address + start, address, end - start)
        else:  # torch keeps no memory for some tensors of zeros
            ctypes.memset(self._address + start, 0, end - start)
        return self._block[start:end]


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

"""Copies of outputs, as many as there is room for, since a fault may never strike again."""

import contextlib
import ctypes
import mmap

import torch
from torch import Tensor

Copy = Tensor | memoryview


class Copies:
    def __init__(self, device: torch.device, room: int) -> None:
        self._room, self._used = room, 0
        if device.type == "cpu" and room:
            # One block of huge pages: to fault in small ones took longer than to fill them.
            block = mmap.mmap(-1, room, mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):  # not every kernel has them
                block.madvise(mmap.MADV_HUGEPAGE)
            self._block = memoryview(block)
            self._address = ctypes.addressof(ctypes.c_char.from_buffer(block))

    def add(self, output: Tensor) -> Copy | None:
        start, end = self._used, self._used + output.nbytes
        if end > self._room:
            return None
        self._used = end
        if not output.is_cpu:
            return output.clone()
        dense = output.contiguous()
        if address := dense.data_ptr():  # torch keeps no memory for some tensors of zeros
            ctypes.memmove(self._address + start, address, end - start)
        return self._block[start:end]

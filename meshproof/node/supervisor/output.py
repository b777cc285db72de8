"""Reads what a rank or torchrun prints, as lines of a bounded length."""

import asyncio
import os
from collections import deque
from collections.abc import Callable

_CHUNK = 1 << 16
_HELD_BYTES = 8192  # of an unfinished line: this much of its start, and of its end
_RECENT_LINES = 200


class Output:
    def __init__(self, descriptor: int, show: Callable[[str], None]) -> None:
        self._descriptor, self._show, self._partial = descriptor, show, b""
        self.recent: deque[str] = deque(maxlen=_RECENT_LINES)
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            asyncio.get_running_loop().remove_reader(self._descriptor)
        *lines, self._partial = map(_held, (self._partial + data).split(b"\n"))
        for line in lines:
            self._emit(line)
        return bool(data)

    def _emit(self, line: bytes) -> None:
        text = line.decode(errors="backslashreplace").rstrip()
        self.recent.append(text)
        self._show(text)

    def drain(self) -> None:
        """Take in what has been written so far, though no more than a pipe can hold."""
        for _ in range(16):
            if not self._read():
                break
        if self._partial:
            self._emit(self._partial)
            self._partial = b""

    def close(self) -> None:
        self.drain()
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)


def _held(line: bytes) -> bytes:
    if len(line) <= 2 * _HELD_BYTES:
        return line
    return line[:_HELD_BYTES] + b" [...] " + line[-_HELD_BYTES:]

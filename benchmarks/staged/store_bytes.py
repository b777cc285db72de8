"""Importing it has each rank print, after each case, the bytes that it has sent to the store and
got from it, as Linux counts them."""

import contextlib
import os
import socket
import struct
from pathlib import Path
from typing import Any

from meshproof.node.rank import outcome

_BYTE_COUNTS = struct.Struct("120x QQ")  # tcpi_bytes_acked and tcpi_bytes_received
_report = outcome.report


def _store_bytes() -> int:
    total = 0
    for file in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if not str(file.readlink()).startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(file.name))) as each:
                if each.getpeername()[1:2] == (int(os.environ["MASTER_PORT"]),):
                    info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTE_COUNTS.size)
                    total += sum(_BYTE_COUNTS.unpack(info))
    return total


def _counting(*arguments: Any) -> Any:
    print(f"store bytes {_store_bytes()}")
    return _report(*arguments)


outcome.report = _counting  # type: ignore[assignment]


def test_nothing() -> None:
    """pytest imports only a file that has a check."""

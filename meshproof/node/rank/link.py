"""A rank's connection to its supervisor."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from meshproof.node.messages import Joined, Message, pack, unpack


class Link:
    def __init__(self, path: Path, joined: Joined) -> None:
        self.rank = joined.rank
        self._lock = threading.Lock()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self.send(joined)

    def send(self, message: Message) -> None:
        with self._lock:
            self._socket.sendall(pack(message))

    def receive(self) -> Iterator[Message]:
        with contextlib.suppress(ConnectionError):
            yield from map(unpack, self._socket.makefile("rb"))

    def wait_until_closed(self) -> None:
        for _ in self.receive():
            pass

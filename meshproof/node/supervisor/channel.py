"""One connection between two supervisors. It carries JSON of a bounded size, and nothing else."""

import asyncio
import json
from dataclasses import dataclass
from typing import TypeVar

from meshproof.core.records import NodeLost
from meshproof.core.results import Verdict
from meshproof.core.serialization import from_data, to_data

T = TypeVar("T")

GREETING_BYTES = 4 << 10  # all that a stranger can make a supervisor read
_MESSAGE_BYTES = 32 << 20


@dataclass(frozen=True)
class Greeting:
    token: str
    node: int
    nodes: int
    address: str
    port: int
    patience: float | None = None  # the seconds that are left of its overall timeout


@dataclass(frozen=True)
class Conclusion:
    """What node 0 makes of everyone's records."""

    verdict: Verdict
    lines: tuple[str, ...]
    at_fault: tuple[int, ...] = ()  # node ranks


@dataclass(frozen=True)
class Turn:
    """A node's part of a round, or node 0's answer to all of them."""

    words: tuple[str, ...] = ()
    records: tuple[str, ...] = ()
    peers: tuple[Greeting, ...] = ()
    lost: tuple[NodeLost, ...] = ()
    refusal: str = ""
    last: bool = False  # the node has ended, and waits only for the conclusion
    conclusion: Conclusion | None = None


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer

    def send(self, message: Greeting | Turn) -> None:
        if not self.writer.is_closing():
            body = json.dumps(to_data(message)).encode()
            self.writer.write(len(body).to_bytes(4, "big") + body)

    async def receive(self, kind: type[T], seconds: float, limit: int = _MESSAGE_BYTES) -> T:
        """Raises ConnectionError, whose text says what happened instead."""
        try:
            return await asyncio.wait_for(self._read(kind, limit), seconds)
        except asyncio.TimeoutError:
            raise ConnectionError(f"no answer in {seconds:g} s") from None
        except (OSError, EOFError):
            raise ConnectionError("the connection closed") from None
        except (ValueError, RecursionError):
            raise ConnectionError("it sent something that is no message") from None

    async def _read(self, kind: type[T], limit: int) -> T:
        size = int.from_bytes(await self._reader.readexactly(4), "big")
        if size > limit:
            raise ValueError("too long")
        return from_data(kind, json.loads(await self._reader.readexactly(size)))

    def close(self) -> None:
        self.writer.close()

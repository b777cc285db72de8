"""The lines of a saved log that hold records, in memory that does not grow with the others."""

import re
from collections.abc import Iterable, Iterator

from meshproof.core.records import MARK, MARKER, PROTOCOL

LONGEST_RECORD = 32 << 20

_MARK = MARK.encode()
_MARKED = re.compile(rf"{MARKER}[^\r\n]*".encode())
_OPENING = re.compile(rf"{MARKER}\S+ (\d+|runner) \d+ ".encode())
_COLOUR = re.compile(rb"\x1b\[[\d;]*[A-Za-z]")
_LONGEST_MARKER = 64  # with colours inside it
_DAMAGED = f"{MARK}{PROTOCOL} "


def marked(chunks: Iterable[bytes]) -> Iterator[str]:
    """Each from its marker on.

    Records are ASCII, so without its NUL bytes a log reads alike in UTF-8, UTF-16 and UTF-32,
    and also where PowerShell has added one of them to another."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk.translate(None, b"\0")
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        yield from _within(data[:whole])
        rest = data[whole:]
        start = rest.find(_MARK)
        rest = rest[start:] if start >= 0 else rest[-_LONGEST_MARKER:]
        if len(rest) > LONGEST_RECORD:
            yield from (_DAMAGED for _ in _within(rest))
            rest = b""
    yield from _within(rest)


def _within(lines: bytes) -> Iterator[str]:
    if _MARK not in lines:
        return
    stray = False
    for found in _MARKED.finditer(_COLOUR.sub(b"", lines)):
        if _OPENING.match(found[0]):
            yield found[0].decode(errors="replace")
        elif not stray:
            stray = True
            yield _DAMAGED

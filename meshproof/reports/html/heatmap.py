"""The bandwidth between each pair of nodes. Slower is darker, and only a suspect is red."""

import base64
import heapq
import math
import statistics
import struct
import zlib

from meshproof.core.results import Results, SuspectKind, Sweep

_MOST_MAPS = 8
_MOST_WITH_NUMBERS = 16  # nodes
_MOST_PIXELS = 1024  # a side. Beyond it, a pixel shows the slowest of several pairs
_MOST_LISTED = 8
_LEVELS = 16  # few, so that noise does not fill the file
_UNMEASURED = _LEVELS
_DARK, _MIDDLE, _LIGHT = (12, 38, 74), (128, 168, 206), (214, 230, 242)


def _colour(level: int) -> tuple[int, ...]:
    share = 2 * level / (_LEVELS - 1)
    low, high, share = (_DARK, _MIDDLE, share) if share < 1 else (_MIDDLE, _LIGHT, share - 1)
    return tuple(round(a + (b - a) * share) for a, b in zip(low, high, strict=True))


_PALETTE = [*map(_colour, range(_LEVELS)), (255, 255, 255)]


class Heatmap:
    colours = tuple(f"#{bytes(colour).hex()}" for colour in _PALETTE[:_LEVELS])

    def __init__(self, sweep: Sweep, links: set[frozenset[str]]) -> None:
        self.nodes, count = sweep.nodes, len(sweep.nodes)
        self.rows = [(*row, *[0.0] * count)[:count] for row in sweep.bandwidths[:count]]
        measured = [value for row in self.rows for value in row if value > 0]
        self.median = statistics.median(measured) if measured else 0.0
        self.unmeasured = max(count * (count - 1) - len(measured), 0)
        self.with_numbers = count <= _MOST_WITH_NUMBERS
        place = {name: at for at, name in enumerate(self.nodes)}
        ends = ([place[name] for name in link if name in place] for link in links)
        self.suspected = {(a, b) for pair in ends for a in pair for b in pair if a != b}

    def level(self, bandwidth: float) -> int:
        if bandwidth <= 0:
            return _UNMEASURED
        return round(min(bandwidth / self.median, 1) * (_LEVELS - 1))

    def slowest(self) -> list[tuple[float, str, str]]:
        """Each pair once, in its slower direction."""
        cells = ((v, a, b) for a, row in enumerate(self.rows) for b, v in enumerate(row) if v > 0)
        pairs: dict[frozenset[int], tuple[float, str, str]] = {}
        for value, a, b in heapq.nsmallest(2 * _MOST_LISTED, cells):
            pairs.setdefault(frozenset((a, b)), (value, self.nodes[a], self.nodes[b]))
        return list(pairs.values())[:_MOST_LISTED]

    def image(self) -> str:
        """A PNG as a data URI: a cell of markup for each of 262,144 pairs would stall a browser."""
        lines = [bytes(map(self.level, row)) for row in self.rows]
        if (step := math.ceil(len(self.nodes) / _MOST_PIXELS)) > 1:
            lines = [bytes(map(min, zip(*band, strict=True))) for band in _groups(lines, step)]
            lines = [
                bytes(min(line[x : x + step]) for x in range(0, len(line), step)) for line in lines
            ]
        chunks = (
            (b"IHDR", struct.pack(">IIBBBBB", len(lines[0]), len(lines), 8, 3, 0, 0, 0)),
            (b"PLTE", b"".join(map(bytes, _PALETTE))),
            (b"IDAT", zlib.compress(b"".join(b"\0" + line for line in lines))),
            (b"IEND", b""),
        )
        png = b"\x89PNG\r\n\x1a\n" + b"".join(
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
            for kind, data in chunks
        )
        return "data:image/png;base64," + base64.b64encode(png).decode()


def _groups(lines: list[bytes], size: int) -> list[list[bytes]]:
    return [lines[start : start + size] for start in range(0, len(lines), size)]


def of(results: Results) -> list[Heatmap]:
    """Of the largest worlds."""
    links = {frozenset(s.nodes[:2]) for s in results.suspects if s.kind is SuspectKind.LINK}
    sweeps = [sweep for sweep in results.sweeps if len(sweep.nodes) > 1 and sweep.bandwidths]
    sweeps.sort(key=lambda sweep: -len(sweep.nodes))
    return [Heatmap(sweep, links) for sweep in sweeps[:_MOST_MAPS]]

"""One node's part of a run's saved logs, from all the jobs that it was in."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from meshproof.core import job_names
from meshproof.core.errors import UsageError
from meshproof.core.records import (
    RUNNER,
    Entry,
    NodeExited,
    NodePlaced,
    NodeStarted,
    Record,
    decode,
    has_marker,
)
from meshproof.store import log_lines
from meshproof.store.folder import LOG_HEADING

_CHUNK = 1 << 20
_MOST_BYTES = 16 << 20  # of one node's file. A node itself prints less

_Writer = tuple[str, int]  # a run, and a node's rank in it


@dataclass
class NodeLog:
    lines: list[str | Record] = field(default_factory=list)
    others: set[str] = field(default_factory=set)  # the names of the other nodes in those logs


def read(sources: Sequence[str], run: str, node: str) -> NodeLog:
    """A line that is no record does not say whose it is, so only a node's own file gives any."""
    of_run = re.compile(job_names.with_its_jobs(run))
    log, own, writers, exits = NodeLog(), set[_Writer](), dict[Path, set[_Writer]](), []
    for file in _files(sources):
        writers[file] = set()
        for entry in _entries(file):
            writers[file].add((entry.run, entry.writer))
            if not of_run.fullmatch(entry.run):
                continue
            if isinstance(record := entry.record, NodeExited):
                exits.append((entry.run, record))
            elif named := _named(entry):
                log.others.add(named[1])
                own |= {(entry.run, named[0])} if named[1] == node else set()
    for file, found in writers.items():
        if found and found <= own and file.stat().st_size <= _MOST_BYTES:
            log.lines += _every_line(file)
        elif found & own:
            entries = (each for each in _entries(file) if (each.run, each.writer) in own)
            log.lines += (each.record for each in entries if each.record)
    log.lines += (record for job, record in exits if (job, record.node) in own)
    log.others.discard(node)
    return log


def _named(entry: Entry) -> tuple[int, str] | None:
    if isinstance(entry.record, NodeStarted) and entry.writer != RUNNER:
        return entry.writer, entry.record.node
    return (entry.record.node, entry.record.name) if isinstance(entry.record, NodePlaced) else None


def _files(sources: Sequence[str]) -> list[Path]:
    """The logs of a results.json lie beside it."""
    files: list[Path] = []
    for path in (Path(name) for name in sources if name != "-"):
        folder = path.parent if path.suffix == ".json" else path
        if (folder / "logs").is_dir():
            path = folder / "logs"
        files += sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in dict.fromkeys(files) if file.is_file() and file.suffix != ".json"]


def _entries(file: Path) -> Iterator[Entry]:
    try:
        with file.open("rb") as opened:
            for line in log_lines.marked(iter(lambda: opened.read(_CHUNK), b"")):
                yield from _decoded(line)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


def _every_line(file: Path) -> Iterator[str | Record]:
    for line in file.read_bytes().translate(None, b"\0").decode(errors="replace").splitlines():
        if has_marker(line):
            yield from (entry.record for entry in _decoded(line) if entry.record)
        elif not line.startswith(LOG_HEADING.strip()):
            yield line


def _decoded(line: str) -> Iterator[Entry]:
    with contextlib.suppress(ValueError):  # the run's results tell of a damaged record
        if entry := decode(line):
            yield entry

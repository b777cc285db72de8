"""Results from what a run left: its `results.json`, or saved logs."""

import contextlib
import functools
import gc
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.fleet.aggregate import aggregate_logs
from meshproof.analysis.node_coverage import of_saved_logs
from meshproof.analysis.record_set import RecordSet
from meshproof.core import job_names
from meshproof.core.errors import UsageError
from meshproof.core.records import (
    MARK,
    MARKER,
    STORED_NAMES,
    GroupFinished,
    NodesDiscovered,
    QualificationStarted,
)
from meshproof.core.results import Results
from meshproof.core.text import some_of
from meshproof.store import log_lines, results_file

_OF_A_FLEET = "|".join(
    STORED_NAMES[kind] for kind in (QualificationStarted, NodesDiscovered, GroupFinished)
)
_FLEET = re.compile(rf"{MARKER}(\S+) runner \d+ (?:{_OF_A_FLEET}) ")

MOST_RECORD_BYTES = 1 << 30  # of all logs together, whose other lines may be of any size

_CHUNK = 1 << 20
_AN_OBJECT = re.compile(rb"[\s\xef\xbb\xbf\xfe\xff]*\{")  # after any byte-order mark
# After a line of JSON.
_OF_A_LOG = re.compile(rb"[^\r\n]*(%b\d|\}\s*[\r\n]\s*[^\s,}\]])" % MARK.encode())
_ARCHIVE = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"7z\xbc\xaf")
_ESCAPED_RECORD = re.compile(MARKER + r'(\S+ ){4}\{\\"')


@dataclass
class _Found:
    stored: list[tuple[str, bytes]] = field(default_factory=list)  # results, by their source
    logs: list[list[str]] = field(default_factory=list)  # of each, the lines that hold records
    size: int = 0  # of those
    hint: str = ""  # why a file gave no record


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Records hold no cycles, and searching millions of them for some costs a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@without_collection()
def read(names: Sequence[str]) -> Results:
    found = _Found()
    for name in names:
        _take(name, found)
    fleets = {named[1] for log in found.logs for line in log if (named := _FLEET.match(line))}
    if len(fleets) > 1:
        raise UsageError(f"the logs of several fleets are mixed: {some_of(sorted(fleets))}")
    record_set, groups = _record_sets(found.logs, next(iter(fleets), ""))
    if found.hint and not (record_set.run or found.stored):
        raise UsageError(found.hint)
    logged = bool(record_set.run or record_set.damage or record_set.unreadable)
    if logged and not found.stored:
        return (
            aggregate_logs(record_set, groups) if fleets else of_saved_logs(aggregate(record_set))
        )
    if len(found.stored) == 1 and not logged:
        source, data = found.stored.pop()
        return results_file.parse(data, source)
    if found.stored:
        raise UsageError("give one results.json, or the logs of one run, but not both or more")
    raise UsageError(
        f"there is no meshproof record in {some_of(names)}. Give a results.json, or the saved "
        "output of every node."
    )


def named_by(flag: str, path: Path) -> Results:
    try:
        return read([str(path)])
    except UsageError as error:
        raise UsageError(f"{flag}: {error}") from None


def _record_sets(logs: list[list[str]], fleet: str) -> tuple[RecordSet, dict[str, RecordSet]]:
    """The run's own records and, for a fleet, those of each of its groups."""
    own, groups = RecordSet(), defaultdict[str, RecordSet](RecordSet)
    of_group = re.compile(rf"{MARKER}({job_names.runs_of(fleet)}) |{MARKER}{re.escape(fleet)} ")
    while logs:
        record_set = own
        for line in logs.pop(0):
            if fleet and (named := of_group.search(line)):
                record_set = groups[named[1]] if named[1] else own
            record_set.read(line)  # a line too damaged to tell is that of the run before it
    return own, groups


def _take(name: str, found: _Found) -> None:
    path = Path(name)
    try:
        if name == "-":
            _take_file("standard input", sys.stdin.buffer, found)
        elif not path.is_dir():
            with path.open("rb") as file:
                _take_file(name, file, found)
        elif (path / "results.json").is_file():
            # Its logs may be another run's, if `report` has written here since.
            _take(str(path / "results.json"), found)
        elif (path / "logs").is_dir():
            _take(str(path / "logs"), found)
        else:
            for each in sorted(each for each in path.rglob("*") if each.is_file()):
                with each.open("rb") as file:
                    _take_file(str(each), file, found, only_logs=True)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or name}: {error.strerror}") from None


def _take_file(name: str, file: BinaryIO, found: _Found, only_logs: bool = False) -> None:
    head = file.read(_CHUNK)
    start = head.translate(None, b"\0")
    if (opening := _AN_OBJECT.match(start)) and not _OF_A_LOG.match(start, opening.end()):
        if not only_logs:
            found.stored.append((name, _whole(name, head, file)))
        return
    lines: list[str] = []
    chunks = itertools.chain([head], iter(functools.partial(file.read, _CHUNK), b""))
    for line in log_lines.marked(chunks):
        lines.append(line)
        found.size += len(line)
        if found.size > MOST_RECORD_BYTES:
            raise UsageError(
                f"with {name} the logs hold more than {MOST_RECORD_BYTES >> 30} GiB of records. "
                "Give the logs of one run."
            )
    found.logs.append(lines)
    if head.startswith(_ARCHIVE):
        found.hint = f"{name} is compressed. Unpack it first."
    elif lines and _ESCAPED_RECORD.match(lines[0]):
        found.hint = (
            f"{name} has its records inside JSON, as Docker stores a log. Give what `docker logs` "
            "or `kubectl logs` prints, or unwrap it, as with `jq -j .log`."
        )


def _whole(name: str, head: bytes, file: BinaryIO) -> bytes:
    chunks = [head]
    while chunk := file.read(_CHUNK):
        if len(chunks) * _CHUNK >= results_file.MOST_BYTES:
            raise UsageError(
                f"{name} is larger than {results_file.MOST_BYTES >> 20} MiB, the most for a "
                "results.json. Give the run's logs."
            )
        chunks.append(chunk)
    return b"".join(chunks)

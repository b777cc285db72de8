"""Results from what a run left: its `results.json`, or saved logs."""

import codecs
import contextlib
import gc
import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.fleet.aggregate import aggregate_logs
from meshproof.analysis.record_set import RecordSet
from meshproof.core import job_names
from meshproof.core.errors import UsageError
from meshproof.core.records import (
    STORED_NAMES,
    GroupFinished,
    NodesDiscovered,
    QualificationStarted,
)
from meshproof.core.results import Results
from meshproof.core.text import some_of
from meshproof.store import results_file

_OF_A_FLEET = "|".join(
    STORED_NAMES[kind] for kind in (QualificationStarted, NodesDiscovered, GroupFinished)
)
_FLEET = re.compile(rf"@mp\d+ (\S+) runner \d+ (?:{_OF_A_FLEET}) ")


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    @property
    def is_stored_results(self) -> bool:
        return self.text.lstrip().startswith("{") and "@mp" not in self.text.partition("\n")[0]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Records hold no cycles, and searching millions of them for some costs a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collection()
def read(names: Sequence[str]) -> Results:
    sources = [source for name in names for source in _sources(name)]
    found = [source for source in sources if source.is_stored_results]
    logs = [source for source in sources if not source.is_stored_results]
    fleets = {run for source in logs for run in _FLEET.findall(source.text)}
    if len(fleets) > 1:
        raise UsageError(f"the logs of several fleets are mixed: {some_of(sorted(fleets))}")
    record_set, groups = _record_sets(logs, next(iter(fleets), ""))
    logged = bool(record_set.run or record_set.damage or record_set.unreadable)
    if logged and not found:
        return aggregate_logs(record_set, groups) if fleets else aggregate(record_set)
    if len(found) == 1 and not logged:
        return results_file.parse(found[0].text, found[0].name)
    if found:
        raise UsageError("give one results.json, or the logs of one run, but not both or more")
    raise UsageError(
        f"there is no meshproof record in {', '.join(names)}. Give a results.json, or the saved "
        "output of every node."
    )


def _record_sets(logs: Sequence[Source], fleet: str) -> tuple[RecordSet, dict[str, RecordSet]]:
    """The run's own records and, for a fleet, those of each of its groups."""
    own, groups = RecordSet(), defaultdict[str, RecordSet](RecordSet)
    of_group = re.compile(rf"@mp\d+ ({job_names.runs_of(fleet)}) |@mp\d+ {re.escape(fleet)} ")
    for source in logs:
        record_set = own
        for line in io.StringIO(source.text):
            if fleet and (named := of_group.search(line)):
                record_set = groups[named[1]] if named[1] else own
            record_set.read(line)  # a line too damaged to tell is that of the run before it
    return own, groups


def _sources(name: str) -> Iterator[Source]:
    if name == "-":
        yield Source("standard input", _decoded(sys.stdin.buffer.read()))
        return
    path = Path(name)
    try:
        if not path.is_dir():
            yield Source(name, _decoded(path.read_bytes()))
        elif (path / "results.json").is_file():
            # Its logs may be another run's, if `report` has written here since.
            yield from _sources(str(path / "results.json"))
        elif (path / "logs").is_dir():
            yield from _sources(str(path / "logs"))
        else:
            files = sorted(file for file in path.rglob("*") if file.is_file())
            sources = (Source(str(file), _decoded(file.read_bytes())) for file in files)
            yield from (source for source in sources if not source.is_stored_results)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or name}: {error.strerror}") from None


def _decoded(data: bytes) -> str:
    """PowerShell saves redirected output as UTF-16."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")

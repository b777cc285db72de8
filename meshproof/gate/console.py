"""What a node of the gate prints. Its job's log is read by people, so records stay out of it."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import findings_of
from meshproof.core.records import CaseBegun, NodeStarted, Plan, Record, decode, has_marker
from meshproof.core.results import Results, check_of
from meshproof.core.text import counted, one_line
from meshproof.reports import phrases

TERMINATION_LOG = Path("/dev/termination-log")
_TERMINATION_BYTES = 4096  # all that a kubelet reads
_MOST_CASES, _MOST_FINDINGS = 3, 8


class Console:
    """Stands where `meshproof-node` has its standard output. Only node 0 tells of progress."""

    def __init__(self, node: int) -> None:
        self._node = node
        self._checks: list[str] = []
        self._current = ""
        self.output: list[str] = []  # every line that is no record

    def write(self, data: bytes) -> None:
        for line in data.decode().splitlines():
            if not has_marker(line):
                self.output.append(line)
                show(line)
            elif self._node == 0 and (entry := decode(line)):
                self._tell_of(entry.record)

    def flush(self) -> None:
        pass

    def _tell_of(self, record: Record | None) -> None:
        if isinstance(record, NodeStarted):
            show(one_line(f"meshproof gate: {counted(record.nodes, 'node')}, led by {record.node}"))
        elif isinstance(record, Plan):
            self._checks = list(dict.fromkeys(map(check_of, record.cases)))
        elif isinstance(record, CaseBegun) and (check := check_of(record.case)) != self._current:
            self._current, number = check, self._checks.index(check) + 1
            show(one_line(f"meshproof gate: {number}/{len(self._checks)} {check}"))


def show(*lines: str) -> None:
    """In one write, so that the lines of nodes that share a log stay together."""
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
        sys.stdout.buffer.flush()


def leave_termination_message(*lines: str) -> None:
    """In a pod, where the kubelet has put that file."""
    with contextlib.suppress(OSError), TERMINATION_LOG.open("r+b") as file:
        text = "\n".join(lines).encode()[:_TERMINATION_BYTES].decode(errors="ignore")
        file.write(text.encode())
        file.truncate()


def conclusion(results: Results, remarks: Sequence[str]) -> Iterator[str]:
    """The last line names the bad nodes, since it is all that many will see."""
    names = DeviceNames(results.ranks)
    failures = [case for case in results.cases if case.status.is_failure]
    for case in failures[:_MOST_CASES]:
        yield one_line(f"{case.status.value}: {case.id}: {phrases.cause(case, names)}")
    yield from remarks
    listed, line = phrases.last_lines(results, findings_of(results))
    yield from map(str, listed[:_MOST_FINDINGS])
    if (more := len(listed) - _MOST_FINDINGS) > 0:
        yield f"({counted(more, 'more finding')} in report.html)"
    yield f"{results.verdict.value.upper()} {line}{phrases.bad_nodes(results)}"

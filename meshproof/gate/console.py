"""What a node of the gate prints. Its job's log is read by people, so records stay out of it."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from meshproof.core.records import CaseBegun, NodeStarted, Plan, Record, decode, has_marker
from meshproof.core.results import NodeVerdict, Results, Suspect, check_of
from meshproof.core.text import counted, one_line, some_of
from meshproof.reports import phrases

TERMINATION_LOG = Path("/dev/termination-log")
_TERMINATION_BYTES = 4096  # all that a kubelet reads
_MOST_CASES, _MOST_SUSPECTS, _MOST_NODES = 3, 8, 16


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


def findings(results: Results) -> Iterator[str]:
    failures = [case for case in results.cases if case.status.is_failure]
    for case in failures[:_MOST_CASES]:
        yield one_line(f"{case.status.value}: {case.id}: {phrases.cause(case, results)}")
    for suspect in results.suspects[:_MOST_SUSPECTS]:
        name = phrases.suspect_name(suspect) + _devices_of(suspect, results)
        yield one_line(f"suspect: {name}: {suspect.why}")
    if (more := len(results.suspects) - _MOST_SUSPECTS) > 0:
        yield f"({counted(more, 'more suspect')} in report.html)"


def verdict_line(results: Results) -> str:
    """It names the bad nodes, since a last line is all that many will see."""
    parts = [f"{results.verdict.value.upper()} {phrases.verdict_line(results)}"]
    for verdict, label in ((NodeVerdict.FAILED, "at fault"), (NodeVerdict.SUSPECT, "suspect")):
        if names := [node.name for node in results.nodes if node.verdict is verdict]:
            parts.append(one_line(f"{label}: {some_of(names, _MOST_NODES)}"))
    return "; ".join(parts)


def _devices_of(suspect: Suspect, results: Results) -> str:
    devices = [
        rank.device + f" with serial {rank.facts.get('serial')}" * ("serial" in rank.facts)
        for rank in results.ranks
        if rank.rank in suspect.ranks
    ]
    return f" ({some_of(dict.fromkeys(devices))})" if devices and len(suspect.nodes) == 1 else ""

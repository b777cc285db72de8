"""The only writer of a node's output: numbered records, and what its ranks print."""

import contextlib
import time
from collections import deque
from dataclasses import replace
from typing import BinaryIO

from meshproof.core.records import (
    CaseEnded,
    DevicesUnusable,
    End,
    Heartbeat,
    Outcome,
    Record,
    StartFailed,
    defuse,
    encode,
)
from meshproof.core.redaction import Redactor
from meshproof.core.text import one_line, printable, shorten

# Together well under the 10 MiB at which a kubelet rotates a log and drops its start.
_HEAD_BYTES = 2 << 20
_TAIL_BYTES = 1 << 20
_DETAILED_RECORD_BYTES = 2 << 20
_LINE_OVERHEAD = 48  # the runtime stores a timestamp and a stream name with each line

# Weeks of heartbeats would fill it too, so after two days of them they come ever more rarely.
_STEADY_HEARTBEATS = 18_000
_HEARTBEATS_PER_DOUBLING = 1500

_LONGEST_LINE = 2000
_LONGEST_DETAIL = 6000
_MOST_NOTES = 8


class NodeLog:
    def __init__(self, run: str, node: int, stream: BinaryIO, redactor: Redactor) -> None:
        self._run, self._node, self._stream, self._redactor = run, node, stream, redactor
        self._number = self._record_bytes = self._head_bytes = self._tail_bytes = self._dropped = 0
        self._heartbeats = 0
        self._tail: deque[bytes] = deque()
        self._unshared: list[str] = []
        self._last_record = time.monotonic()
        self.ended = False

    def record(self, record: Record) -> None:
        if self.ended:
            return
        if isinstance(record, End):
            self.ended = True
            self._flush_tail()
        line = encode(self._run, self._node, self._number, self._bounded(record))
        self._number += 1
        self._record_bytes += 0 if isinstance(record, Heartbeat) else len(line)
        self._last_record = time.monotonic()
        self._unshared.append(line)
        self._write(f"{line}\n".encode())

    def output(self, source: str, text: str) -> None:
        """Show a line of foreign output. Past the cap, only the last lines are kept."""
        line = self._plain(f"[{source}] {self._redactor.text(text)}")
        if self._head_bytes < _HEAD_BYTES:
            self._head_bytes += len(line) + _LINE_OVERHEAD
            self._write(line)
            return
        self._tail.append(line)
        self._tail_bytes += len(line) + _LINE_OVERHEAD
        while self._tail_bytes > _TAIL_BYTES:
            self._tail_bytes -= len(self._tail.popleft()) + _LINE_OVERHEAD
            self._dropped += 1

    def say(self, text: str) -> None:
        """A line for whoever reads the log."""
        self._write(self._plain(f"meshproof: {self._redactor.text(text)}"))

    def show_life(self, every: float) -> None:
        every *= 2 ** (max(0, self._heartbeats - _STEADY_HEARTBEATS) // _HEARTBEATS_PER_DOUBLING)
        if (quiet := time.monotonic() - self._last_record) >= every:
            self._heartbeats += 1
            self.record(Heartbeat(round(quiet)))

    def unshared(self) -> list[str]:
        """The records since the last call, for node 0 to judge."""
        lines, self._unshared = self._unshared, []
        return lines

    def _bounded(self, record: Record) -> Record:
        if isinstance(record, End):
            return replace(record, problem=self._phrase(record.problem))
        if isinstance(record, DevicesUnusable):
            return DevicesUnusable(self._phrase(record.why))
        if isinstance(record, CaseEnded):
            record = replace(record, notes=tuple(map(self._phrase, record.notes[:_MOST_NOTES])))
            if record.measures:
                caveats = tuple(map(self._phrase, record.measures.caveats[:_MOST_NOTES]))
                record = replace(record, measures=replace(record.measures, caveats=caveats))
        if isinstance(record, CaseEnded | StartFailed):
            return replace(record, outcomes=tuple(map(self._bounded_outcome, record.outcomes)))
        return record

    def _bounded_outcome(self, outcome: Outcome) -> Outcome:
        if warning := outcome.warning:
            outcome = replace(
                outcome, warning=replace(warning, text=self._phrase(warning.text, 300))
            )
        if self._record_bytes > _DETAILED_RECORD_BYTES:
            return replace(outcome, message=self._phrase(outcome.message, 200), detail="")
        detail = shorten(printable(self._redactor.text(outcome.detail)), _LONGEST_DETAIL)
        return replace(outcome, message=self._phrase(outcome.message), detail=detail)

    def _phrase(self, text: str, limit: int = 800) -> str:
        return one_line(self._redactor.text(text), limit)

    def _plain(self, text: str) -> bytes:
        safe = printable(shorten(text, _LONGEST_LINE)).replace("\n", " ")
        return f"{defuse(safe)}\n".encode()

    def _flush_tail(self) -> None:
        if self._dropped:
            self.say(f"{self._dropped} lines of output were dropped here; the last ones follow")
        self._write(b"".join(self._tail))
        self._tail.clear()

    def _write(self, data: bytes) -> None:
        # With its reader gone, a node must still stop its ranks.
        with contextlib.suppress(OSError):
            self._stream.write(data)
            self._stream.flush()

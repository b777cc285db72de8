"""One pod's log, put together from any number of reads that overlap or break off. Pure."""

import re

from meshproof.core.records import DamagedRecord, End, Heartbeat, OtherProtocol, decode

_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d) ")


def complaint(body: bytes) -> str:
    """A kubelet that cannot read a log has already sent its 200, and ends the body with why."""
    last = body.rstrip().rpartition(b"\n")[2]
    return "" if _STAMPED.match(last) else last.decode(errors="replace")


def has_lines(body: bytes) -> bool:
    return bool(_STAMPED.search(body))


class PodLog:
    def __init__(self) -> None:
        self.resume_at = ""  # the second of the latest line, which is as fine as the API goes
        self.heartbeat = 0  # the seconds between the latest two, which grow in a run of days
        self._seen: set[int] = set()
        self._numbers: set[int] = set()
        self._total: int | None = None
        self._problem = ""

    def add(self, stamped: bytes) -> bytes | None:
        """The line without the kubelet's timestamp, if it is new and sound."""
        stamp = _STAMPED.match(stamped)
        if not stamp:
            return None  # the kubelet's own complaint
        self.resume_at = (stamp[1] + stamp[2]).decode()
        if hash(stamped) in self._seen:
            return None
        line = stamped[stamp.end() :]
        try:
            entry = decode(line.decode(errors="replace"))
        except DamagedRecord:
            return None  # its number stays missing, until another read brings it whole
        except OtherProtocol:
            entry = None
        self._seen.add(hash(stamped))
        if entry:
            self._numbers.add(entry.number)
            if isinstance(entry.record, Heartbeat):
                self.heartbeat = entry.record.seconds
            if isinstance(entry.record, End):
                self._problem = entry.record.problem
                self._total = entry.number + 1
        return line

    @property
    def is_whole(self) -> bool:
        return len(self._numbers) == self._total

    @property
    def ended_well(self) -> bool:
        return self.is_whole and not self._problem

    @property
    def has_gap(self) -> bool:
        return len(self._numbers) <= max(self._numbers, default=-1)

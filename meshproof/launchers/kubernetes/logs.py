"""The pods' logs, saved while they run, over a bounded number of connections.

The first pods are followed live. The others take turns, each read on from where it had got to.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from meshproof.core.records import NodeExited
from meshproof.core.text import one_line
from meshproof.launchers.event_queue import EventQueue, whole_lines
from meshproof.launchers.events import Line, Progress
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.pod import CONTAINER
from meshproof.launchers.kubernetes.pod_log import PodLog, complaint, has_lines
from meshproof.launchers.kubernetes.resources import PODS

MOST_STREAMS, MOST_READS = 24, 8
# For the whole process, however many runs it has under way.
_STREAMS = threading.BoundedSemaphore(MOST_STREAMS)
_READS = threading.BoundedSemaphore(MOST_READS)

_READS_PER_SECOND = 50
_READ_SECONDS = 15
_STREAM_END_SECONDS = 2  # for a stream to end by itself after its container has
_TAIL_BYTES = 1 << 16  # more than a line
_FINAL_READS = 3
_FAILURES_UNSAID = 2
_SECONDS_OF_FAILURE = 90  # borne after a pod's end, while the API server itself answers
_SECONDS_FOR_A_REMOVED_POD = 20


@dataclass
class _Log:
    node: int
    pod: str
    lines: PodLog = field(default_factory=PodLog)
    ending: NodeExited | None = None
    ended_at: float = 0.0
    gone: bool = False  # its name may now be that of another pod
    streaming: bool = False
    reading: bool = False
    tried: bool = False
    due: float = 0.0
    final_reads: int = 0
    failures: int = 0
    failing_since: float = 0.0
    trouble: str = ""


def _is_draining(log: _Log, now: float) -> bool:
    """A kubelet takes a second to close a stream, which a whole log need not wait for."""
    in_time = now - log.ended_at < _STREAM_END_SECONDS
    return log.streaming and in_time and not log.lines.is_whole


class Logs:
    def __init__(
        self, cluster: Cluster, event_queue: EventQueue, silence: float, wake: Callable[[], None]
    ) -> None:
        """`silence` is the longest that a living node says nothing."""
        self._cluster, self._event_queue, self._silence, self._wake = (
            cluster,
            event_queue,
            silence,
            wake,
        )
        self._open: dict[int, _Log] = {}
        self._lock = threading.Lock()
        self._any_finished = False
        self.left_unread = False  # the cluster still has a log that could not be read

    def add(self, node: int, pod: str) -> None:
        self._open[node] = _Log(node, pod)

    def end(self, ending: NodeExited) -> None:
        """It is passed on after the last line."""
        log = self._open[ending.node]
        log.ending, log.due = ending, 0
        log.ended_at = log.failing_since = time.monotonic()

    def ended_well(self) -> list[int]:
        """The nodes with no ending yet whose records are all here, and close with no problem."""
        logs = self._open.values()
        return [log.node for log in logs if not log.ending and log.lines.ended_well]

    def forget_name(self, node: int) -> None:
        if node in self._open:
            self._open[node].gone = True

    def excuse_failures(self) -> None:
        """They were the API server's, and say nothing of the nodes."""
        for log in self._open.values():
            log.failures = 0

    def close(self) -> None:
        with self._lock:
            self._open = {}

    @property
    def are_behind(self) -> bool:
        return any(log.ending or not log.tried for log in self._open.values())

    @property
    def outage(self) -> str:
        """Why no log at all can be read. That says nothing of the nodes, as one failing would."""
        logs = list(self._open.values())
        failing = all(log.failures > _FAILURES_UNSAID for log in logs)
        return logs[0].trouble if logs and failing and not self._any_finished else ""

    def advance(self) -> None:
        """Start the reads that are due, the longest overdue first."""
        now = time.monotonic()
        for log in sorted(self._open.values(), key=lambda log: log.due):
            if log.reading:
                continue
            if not log.ending:
                if not log.streaming and log.due <= now:
                    self._start(log, follow=True)
            elif _is_draining(log, now):
                continue
            elif self._has_no_more(log, now):
                self._finish(log, log.ending)
            elif log.due <= now:
                self._start(log, follow=False)

    def _has_no_more(self, log: _Log, now: float) -> bool:
        patience = (
            _SECONDS_FOR_A_REMOVED_POD if log.ending and log.ending.removed else _SECONDS_OF_FAILURE
        )
        given_up = log.failures > _FAILURES_UNSAID and now - log.failing_since > patience
        return log.lines.is_whole or log.gone or log.final_reads >= _FINAL_READS or given_up

    def _finish(self, log: _Log, ending: NodeExited) -> None:
        if log.trouble and not log.gone and not log.lines.is_whole:
            ending = replace(ending, why=f"{ending.why}, and meshproof {log.trouble}")
            self.left_unread |= not ending.removed
        self._any_finished = True
        with self._lock:
            self._open.pop(log.node, None)
            self._event_queue.put(ending)

    def _start(self, log: _Log, follow: bool) -> None:
        """With no stream to spare it reads what there is, and with no connection it waits."""
        if follow := follow and _STREAMS.acquire(blocking=False):
            log.streaming = True
        elif _READS.acquire(blocking=False):
            log.reading = True
        else:
            return
        self._event_queue.fill_from(functools.partial(self._read, log, follow, bool(log.ending)))

    def _read(self, log: _Log, follow: bool, final: bool) -> None:
        turn = min(max(1, len(self._open) / _READS_PER_SECOND), self._silence / 2)
        pause = 0.0 if final else 0.5 if follow else turn
        try:
            self._copy(log, follow, from_start=final and log.lines.has_gap)
            log.final_reads += final
            log.failures, log.trouble = 0, ""
        except ApiError as error:
            if not log.failures:
                log.failing_since = time.monotonic()
            log.failures, log.trouble = log.failures + 1, str(error)
            pause = max(pause, error.pause, min(0.25 * log.failures, 3))
            if log.failures == _FAILURES_UNSAID + 1 and not log.gone:
                self._event_queue.put(Progress(log.trouble))
        finally:
            ended_meanwhile = log.ending and not final and not log.failures
            log.tried, log.due = True, time.monotonic() + (0 if ended_meanwhile else pause)
            if follow:
                log.streaming = False
            else:
                log.reading = False
            (_STREAMS if follow else _READS).release()
            self._wake()

    def _copy(self, log: _Log, follow: bool, from_start: bool) -> None:
        query = {"container": CONTAINER, "timestamps": "true", "follow": str(follow).lower()}
        if log.lines.resume_at and not from_start:
            query["sinceTime"] = log.lines.resume_at
        path = f"{PODS.path(self._cluster.namespace)}/{log.pod}/log"
        silence = max(2 * self._silence, 3 * log.lines.heartbeat) if follow else _READ_SECONDS
        what, tail = f"read the log of {log.pod}", bytearray()

        def chunks() -> Iterator[bytes]:
            for chunk in self._cluster.stream(what, path, silence, **query):
                tail.extend(chunk)
                del tail[:-_TAIL_BYTES]
                yield chunk

        for stamped in whole_lines(chunks()):
            with self._lock:
                if log.node not in self._open:
                    return
                if (line := log.lines.add(stamped)) is not None:
                    log.tried, log.failures = True, 0
                    self._event_queue.put(Line(log.node, line))
            if log.lines.is_whole:
                self._wake()
        # One that is out of file watchers gives what there is, and only cannot follow the rest.
        said = "" if log.lines.is_whole else complaint(bytes(tail))
        if said and not (follow and has_lines(bytes(tail))):
            raise ApiError(what, f"the kubelet says: {one_line(said, 300)}")

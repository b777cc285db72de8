"""Carries events from a launcher's threads to its `poll`."""

import abc
import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator

from meshproof.core.errors import LaunchError
from meshproof.launchers.events import Event

_LONGEST_LINE = 8 << 20
_MOST_AT_ONCE = 1000


class EventQueue:
    def __init__(self) -> None:
        # Not SimpleQueue: on Python 3.10 its `get` waits for ever once a timeout has just passed.
        self._queue: queue.Queue[Event | Exception] = queue.Queue()
        self._error: Exception | None = None

    def put(self, event: Event) -> None:
        self._queue.put(event)

    def fill_from(self, work: Callable[[], None]) -> None:
        """Run `work` in a thread. What it raises comes out of `take`."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._queue.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def take(self, seconds: float) -> list[Event]:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            while not self._error and len(events) < _MOST_AT_ONCE:
                item = self._queue.get(timeout=0 if events else seconds)
                if isinstance(item, Exception):
                    self._error = item
                else:
                    events.append(item)
        if events or not self._error:
            return events
        if isinstance(self._error, LaunchError):
            raise self._error
        raise LaunchError(f"{type(self._error).__name__}: {self._error}") from self._error


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A last line that the stream cut short is left out."""
    partial = b""
    for chunk in chunks:
        *lines, partial = (partial + chunk).split(b"\n")
        partial = partial[:_LONGEST_LINE]
        yield from lines


class ThreadedLaunch(abc.ABC):
    """The `start` and `poll` of a launch whose work is one function, run in a thread."""

    _event_queue: EventQueue

    def start(self) -> None:
        self._event_queue.fill_from(self._work)

    def poll(self, seconds: float) -> list[Event]:
        return self._event_queue.take(seconds)

    @abc.abstractmethod
    def _work(self) -> None: ...

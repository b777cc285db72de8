"""Ctrl-C and SIGTERM, as an exception only where one is safe."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from meshproof.core.records import End

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    pass


class Interrupts:
    """While entered, a signal is noted. Only inside `allowed` does it also raise."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._allowed = self._called_off = False

    def __enter__(self) -> "Interrupts":
        self._previous = {number: signal.signal(number, self._handle) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        self.signal = self.signal or signal.Signals(number)
        if self._allowed:
            self._allowed = False
            raise Interrupted

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """A handler runs in the main thread, so any other is interrupted only as it enters."""
        main = threading.current_thread() is threading.main_thread()
        if main:
            self._allowed = True
        try:
            if self.signal or self._called_off:
                raise Interrupted
            yield
        finally:
            if main:
                self._allowed = False

    def call_off(self) -> None:
        """Interrupt every thread, as a signal would."""
        self._called_off = True

    def as_end(self) -> End:
        if not self.signal:
            return End("the runner called it off", told_to_stop=True)
        return End(f"interrupted by {self.signal.name}", True, self.signal.value)

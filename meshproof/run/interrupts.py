"""Ctrl-C, SIGTERM, a hang-up and lost output, as an exception only where one is safe."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from meshproof.core import standard_streams
from meshproof.core.records import End

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none


class Interrupted(BaseException):
    pass


class Interrupts:
    """While entered, a signal is noted. Only inside `allowed` does it also raise."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._allowed = self._called_off = False

    def __enter__(self) -> "Interrupts":
        numbers = list[signal.Signals](_SIGNALS)
        if _HANG_UP and signal.getsignal(_HANG_UP) is not signal.SIG_IGN:  # as under nohup
            numbers.append(_HANG_UP)
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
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
            if self.signal or self._called_off or standard_streams.trouble():
                raise Interrupted
            yield
        finally:
            if main:
                self._allowed = False

    def call_off(self) -> None:
        """Interrupt every thread, as a signal would."""
        self._called_off = True

    @property
    def hung_up(self) -> bool:
        return bool(self.signal) and self.signal is _HANG_UP

    def as_end(self) -> End:
        """Only what someone asked for keeps its signal, and with it the exit code 128 + N."""
        if self.hung_up:
            return End("the runner's terminal hung up (SIGHUP)", told_to_stop=True)
        if not self.signal:
            return End(standard_streams.trouble() or "the runner called it off", told_to_stop=True)
        return End(f"interrupted by {self.signal.name}", True, self.signal.value)

"""The ways to time a device's work, and to wait for what another process does."""

import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from meshproof.testing import devices

_SCHEDULER = Path("/proc/thread-self/schedstat")


class Stopwatch:
    """It starts when it is made. A GPU keeps its time itself, so the host may run ahead."""

    def __init__(
        self, device: torch.device, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._device, self._clock = device, clock
        self._marks: list[Any] = []
        self.lap()

    def lap(self) -> None:
        if event := devices.timing_event(self._device):
            self._marks.append(event)
        else:
            devices.synchronize(self._device)
            self._marks.append(self._clock())

    def laps(self) -> list[float]:
        """In seconds."""
        devices.synchronize(self._device)
        return [
            end - start if isinstance(start, float) else start.elapsed_time(end) / 1000
            for start, end in pairwise(self._marks)
        ]


def seconds_of(work: Callable[[], object], calls: int, device: torch.device) -> float:
    """The mean of so many calls, back to back."""
    devices.synchronize(device)
    began = time.perf_counter()
    for _ in range(calls):
        work()
    devices.synchronize(device)
    return (time.perf_counter() - began) / calls


def comes_true(holds: Callable[[], bool], within: float, pause: float) -> bool:
    """Asks again after each pause, for so many seconds."""
    deadline = time.monotonic() + within
    while not holds():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
    return True


def own_seconds() -> float:
    """A clock that stands still while this thread waits for a core. It runs on in a sleep."""
    while True:
        waited, now = _waited_for_a_core(), time.perf_counter()
        if waited == _waited_for_a_core():
            return now - waited


def leaves_out_other_work() -> bool:
    """Whether `own_seconds` does. It takes Linux, and kernels that stay in their thread."""
    return _waited_for_a_core() > 0 and torch.get_num_threads() == 1


def _waited_for_a_core() -> float:
    try:
        return int(_SCHEDULER.read_text().split()[1]) / 1e9
    except OSError:
        return 0.0

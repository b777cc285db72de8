"""Holds what a device computes against the answer, with no communication."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from meshproof.core.measurements import Recurrence
from meshproof.core.records import ErrorStats
from meshproof.testing.clocks import seconds_of
from meshproof.testing.evidence import NO_NUMBER, Evidence

_CHUNK = 1 << 24
_RETRIES = 3
_BURST = 10  # calls that are queued at once, so that an accelerator never waits for the next
_PASSES, _PAUSE_SECONDS = 3, 0.05


def difference(found: Tensor, expected: Tensor, allowed: float = 0.0) -> str:
    """How two tensors on one device differ, or nothing. In chunks, since they may be huge."""
    if found.shape != expected.shape:
        return f"the shape is {tuple(found.shape)}, not {tuple(expected.shape)}"
    if not allowed and torch.equal(found, expected):
        return ""
    wrong, first = 0, ""
    pieces = zip(found.flatten().split(_CHUNK), expected.flatten().split(_CHUNK), strict=True)
    for number, (have, want) in enumerate(pieces):
        differs = ~((have - want).abs() <= allowed) if allowed else have != want
        count = int(differs.sum())
        if count and not first:
            at = int(differs.nonzero()[0])
            first = f"element {number * _CHUNK + at} is {have[at].item()}, not {want[at].item()}"
        wrong += count
    if not wrong:
        return "" if allowed else "two comparisons of the same values disagree"
    return f"{wrong} of {found.numel()} values {'is' if wrong == 1 else 'are'} wrong: {first}"


class DeviceVerifier:
    def __init__(self, device: torch.device, evidence: Evidence, repeats: int) -> None:
        self._device, self._evidence, self._repeats = device, evidence, repeats

    def exact(self, what: str, compute: Callable[[], Tensor], expected: Tensor) -> None:
        """Compared where `expected` lies."""

        def flaw() -> str:
            return difference(compute().to(expected.device), expected)

        self._require(what, flaw, self._repeats)

    def close(
        self, what: str, compute: Callable[[], Tensor], expected: Tensor, tolerance: float
    ) -> None:
        """Each element, within `tolerance` of the answer's root mean square."""
        scale = float(expected.square().mean().sqrt())

        def flaw() -> str:
            found = compute().cpu().double()
            if found.shape == expected.shape:
                worst = (found - expected).abs().max().nan_to_num(NO_NUMBER, NO_NUMBER)
                error = float(worst) / scale
                self._evidence.count(ErrorStats(found.numel(), found.numel(), error, tolerance))
            return difference(found, expected, tolerance * scale)

        self._require(what, flaw, 1)

    def steady(self, what: str, compute: Callable[[], Tensor]) -> None:
        """A deterministic kernel gives the same bits each time."""
        self.exact(f"{what}, against its first result", compute, compute().clone())

    def under_load(self, what: str, compute: Callable[[], Tensor], seconds: float) -> float:
        """It keeps doing so for so long, with no rest. Gives the seconds of a call at the end."""
        first, began, times = compute().clone(), time.monotonic(), list[float]()
        results: list[Tensor] = []

        def flaw() -> str:
            results.clear()
            times.append(seconds_of(lambda: results.append(compute()), _BURST, self._device))
            return next(filter(None, (difference(result, first) for result in results)), "")

        while len(times) < _PASSES or time.monotonic() - began < seconds:
            if not self._require(f"{what}, against its first result", flaw, 1):
                break
        return statistics.median(times[-max(_PASSES, len(times) // 4) :])

    def hold(self, what: str, flaw: Callable[[], str]) -> None:
        self._require(what, flaw, 1)

    def _require(self, what: str, flaw: Callable[[], str], times: int) -> bool:
        """One wrong answer fails the device. Running it again only says what kind of fault."""
        self._evidence.step()
        for _ in range(times):
            if found := flaw():
                again = sum(bool(flaw()) for _ in range(_RETRIES))
                seen = Recurrence(1 + again, 1 + _RETRIES)
                message = f"{what}: {found}; {seen.kind}, wrong in {again} of {_RETRIES} more runs"
                return self._evidence.require(False, message, own=True, recurrence=seen)
        return True

    def best_seconds(self, work: Callable[[], object], samples: int) -> float:
        """Of one call. A device is slow only if it is so in each of several passes."""
        # A CPU's cores are shared, so only its best sample tells. An accelerator's launch must not
        # count, and nor must the boost that its first calls enjoy.
        calls, pick = (1, min) if self._device.type == "cpu" else (_BURST, statistics.median)
        best = []
        for _ in range(_PASSES):
            best.append(pick([seconds_of(work, calls, self._device) for _ in range(samples)]))
            time.sleep(_PAUSE_SECONDS)
        return min(best)

"""One rank's close look at the first output on which it differs from a peer, or from itself."""

import contextlib
from collections.abc import Mapping

import torch
from torch import Tensor

from meshproof.core.measurements import Recurrence
from meshproof.core.records import Location, Phase
from meshproof.testing.sdc import differences, float64, reproducer
from meshproof.testing.sdc.digest import weights_on
from meshproof.testing.sdc.float64 import Doubt
from meshproof.testing.sdc.ruling import Testimony
from meshproof.testing.sdc.trace import Trace, Tracer, settings_of
from meshproof.testing.sdc.work import Piece

_REPEATS = 3
# Sums in another order differ by at most so many roundings of the largest value, and this share.
_ROUNDINGS, _MOST_SHARE = 64, 1 / 64
_MOST_BYTES = 64 << 20  # of an output that is compared element by element
_PHASES = {Phase.FORWARD: "forward pass", Phase.BACKWARD: "backward pass", Phase.UPDATE: "update"}


class Examination:
    def __init__(self, tracer: Tracer, piece: Piece, trace: Trace, position: int) -> None:
        self._tracer, self._piece, self._trace, self._position = tracer, piece, trace, position
        self.digest = _at(trace, position)
        if self.digest is None and trace.error:
            raise trace.error  # nothing was wrong before it, so it is the finding
        self._output = trace.outputs[position]
        self._repeats = [tracer.run(piece, (position, self._output)) for _ in range(_REPEATS)]
        # Those in which the operation had the same inputs.
        before = trace.digests[:position]
        self._like = [each for each in self._repeats if each.digests[:position] == before]
        self.location = self._output.location(piece)

    @property
    def values(self) -> Tensor | None:
        """On the CPU. None if they are too large, or were not kept and never came again."""
        traces = (each for each in (self._trace, *self._like) if self._gave(each, self.digest))
        kept = (each.outputs[self._position].values for each in traces)
        return next(
            (each.cpu() for each in kept if each is not None and each.nbytes <= _MOST_BYTES), None
        )

    def testimony(self, rank: int) -> Testimony:
        same = sum(self._gave(each, self.digest) for each in self._like)
        outputs = (each.outputs[self._position :][:1] for each in self._like)
        values = [each[0].values for each in outputs if each and each[0].values is not None]
        values += [] if (first := self._output.values) is None else [first]
        varies = same < len(self._like) and all(
            each.shape == values[0].shape and _near(each, values[0]) for each in values
        )
        return Testimony(rank, self.digest, same == _REPEATS, varies)

    def doubt_beside(self, other: Tensor | None) -> Doubt:
        """By the host's answer."""
        call, own = next((each.call for each in self._like if each.call), None), self.values
        if call is None or own is None or other is None:
            return Doubt.NONE
        with _if_the_host_can(), settings_of(self._piece):
            return float64.doubt_of(own, other, call, self._output.index)
        return Doubt.NONE

    def what(self) -> str:
        at = self.location
        shape = "x".join(map(str, at.shape or ())) or "scalar"
        when = f"step {at.step} of training" if at.step else f"{self._piece.inputs.values} values"
        phase = f"{_PHASES[at.phase]}, " if at.phase else ""
        return f"{at.operation} ({at.precision}, {shape}, {phase}{when})"

    def recurrence(self, digest: int | None) -> Recurrence:
        """How often it differed from the result that has this digest."""
        again = sum(not self._gave(each, digest) for each in self._repeats)
        return Recurrence(1 + again, 1 + _REPEATS)

    def compared_with(self, digest: int | None, other: Tensor | None) -> list[str]:
        """Says how it differs from the result that has this digest."""
        own, times = self.values, self.recurrence(digest)
        kind, again = times.kind, times.failed - 1
        lines = ["the values are not at hand to be compared"]
        if own is not None and other is not None and own.shape == other.shape:
            with _if_the_host_can():
                lines = differences.describe(own, other) or self._fault_in_the_digest(own)
        return [*lines, f"{kind}: it differed again in {again} of {_REPEATS} more runs"]

    def script(self, expected: int | None, facts: Mapping[str, str]) -> str:
        if expected is None or not (runs := [each for each in self._repeats if each.call]):
            return ""
        settings = (facts, self._tracer.left_out, torch.get_num_threads())
        return reproducer.script(self._piece, self._output, runs[0].place, expected, *settings)

    def _fault_in_the_digest(self, values: Tensor) -> list[str]:
        """Equal values have equal digests, unless the device's integer arithmetic is wrong."""
        device = self._piece.inputs.device
        words = differences.bits_of(values).flatten()[:4096].int()
        weights = weights_on(device)[0][: len(words)]
        products = (words.to(device) * weights).tolist()
        right = (
            word * weight for word, weight in zip(words.tolist(), weights.tolist(), strict=True)
        )
        exact = all((a - b) % 2**64 == 0 for a, b in zip(products, right, strict=True))
        self.location = Location(operation="aten.sum" if exact else "aten.mul", precision="int64")
        return ["its values are right, and the integer arithmetic of their digest went wrong"]

    def _gave(self, trace: Trace, digest: int | None) -> bool:
        return _at(trace, self._position) == digest


def _if_the_host_can() -> contextlib.suppress:
    """On a CPU rank, the kernels that look at a fault may have it too. The finding stands."""
    return contextlib.suppress(RuntimeError, IndexError)


def _at(trace: Trace, position: int) -> int | None:
    return trace.digests[position] if position < len(trace.digests) else None


def _near(one: Tensor, other: Tensor) -> bool:
    eps, _ = float64.resolution(one.dtype)
    one, other = one.cpu().double(), other.cpu().double()
    largest = float(other.abs().nan_to_num(0, 0).max())
    return torch.allclose(
        one, other, rtol=0, atol=min(_ROUNDINGS * eps, _MOST_SHARE) * largest, equal_nan=True
    )

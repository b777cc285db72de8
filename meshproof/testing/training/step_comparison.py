"""The comparisons of one training step, and where in the model they first go wrong."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from meshproof.core.module_errors import ModuleErrors
from meshproof.core.records import Location, Phase
from meshproof.testing.evidence import NO_NUMBER, Evidence, Mismatch
from meshproof.testing.training.activations import CLEARLY_RIGHT, Activation, lasting
from meshproof.testing.training.comparison import compare, compare_named, module_of
from meshproof.testing.training.shards import Shard
from meshproof.testing.training.trace import Trace

_MOST_MODULES = 300  # in a record


class StepComparison:
    def __init__(self, evidence: Evidence, number: int, tolerance: float) -> None:
        self.evidence, self.number, self.tolerance = evidence, number, tolerance
        self._earlier = len(evidence.mismatches)
        self._starts: dict[Phase, int] = {}  # the position of each phase's first comparison
        self._errors: list[tuple[Phase, Mapping[str, float], float]] = []  # with their tolerance

    @property
    def is_first_wrong(self) -> bool:
        return not self._earlier and bool(self.evidence.mismatches)

    def compare(self, phase: Phase, what: str, shard: Shard, whole: Tensor) -> float:
        """A tensor of the whole model."""
        at, what = self._begin(phase), f"step {self.number}, {what}"
        error = compare(self.evidence, what, shard, whole, self.tolerance, at=at)
        self._errors.append((phase, {"": error}, self.tolerance))
        return error

    def compare_named(
        self,
        phase: Phase,
        what: str,
        shards: Mapping[str, Shard],
        reference: Mapping[str, Tensor],
        elsewhere: Collection[str] = (),
        tolerance: float = 0.0,
    ) -> dict[str, float]:
        """Tensors with the names of parameters or buffers. `what` has a `{}` for each."""
        at, what = self._begin(phase), f"step {self.number}, {what}"
        tolerance = tolerance or self.tolerance
        errors = compare_named(self.evidence, what, shards, reference, tolerance, elsewhere, at)
        self._errors.append((phase, errors, tolerance))
        return errors

    def explain(self, activations: Sequence[Activation], trace: Trace) -> Activation | None:
        """Put the mismatches in the order of execution, and keep each module's error.

        `trace` is the reference's. Returns the activation with which it goes wrong, if any.
        """
        kept = [
            each
            for each in lasting(list(activations), trace, self.tolerance)
            if each.error <= self.tolerance or self._worst(each.phase) > CLEARLY_RIGHT
        ]
        origin = self._sort_mismatches(kept, trace) if self.is_first_wrong else None
        if not self._earlier:
            self.evidence.modules = ModuleErrors(self.number, self._by_module(kept, origin, trace))
        return origin

    def _sort_mismatches(self, kept: Sequence[Activation], trace: Trace) -> Activation | None:
        mismatches = self.evidence.mismatches
        first = mismatches[0].location
        if not first or first.phase is Phase.UPDATE:
            return None
        mismatches[:] = sorted((self._ordered(each, trace) for each in mismatches), key=_place)
        origin = next((each for each in kept if each.error > self.tolerance), None)
        if origin and _place(mismatch := self._mismatch_of(origin)) <= _place(mismatches[0]):
            mismatches.insert(0, mismatch)
            return origin
        return None

    def _begin(self, phase: Phase) -> Location:
        self._starts.setdefault(phase, self.evidence.position + 1)
        return Location(self.number, phase)

    def _worst(self, phase: Phase) -> float:
        """As a multiple of the tolerance."""
        named = ((errors, limit) for own, errors, limit in self._errors if own is phase)
        return max((e / limit for errors, limit in named for e in errors.values()), default=0.0)

    def _ordered(self, mismatch: Mismatch, trace: Trace) -> Mismatch:
        at = mismatch.location
        if not at or at.phase is None or at.phase is Phase.UPDATE:
            return mismatch
        events = trace.backward if at.phase is Phase.BACKWARD else []
        own = (n for n, e in enumerate(events) if isinstance(e, str) and module_of(e) == at.module)
        last = len(trace.values if at.phase is Phase.FORWARD else events)
        return replace(
            mismatch,
            position=min(mismatch.position, self._starts[at.phase]),
            order=max(own, default=last),
        )

    def _mismatch_of(self, wrong: Activation) -> Mismatch:
        apart, at = Evidence(), Location(self.number, wrong.phase, wrong.module)
        what = f"step {self.number}, {wrong.name}"
        compare(apart, what, wrong.shard, wrong.whole, self.tolerance, at=at)
        return replace(apart.mismatches[0], position=self._starts[wrong.phase], order=wrong.order)

    def _by_module(
        self, activations: Sequence[Activation], origin: Activation | None, trace: Trace
    ) -> dict[str, tuple[float | None, ...]]:
        """Forward, a module's output. Backward, the gradients of its input and its parameters."""
        # A container comes after its modules, and the gradient of its input would belong before.
        containers = set(trace.callers.values())
        found = [
            (each.port.call.module, each.phase, each.error / self.tolerance)
            for each in activations
            if each.port.is_output == (each.phase is Phase.FORWARD)
            and (each.port.is_output or each.port.call not in containers)
        ]
        if origin:
            found.append((origin.module, origin.phase, origin.error / self.tolerance))
        for phase, errors, limit in self._errors:
            found += [(module_of(name), phase, error / limit) for name, error in errors.items()]
        measured = dict.fromkeys(module for module, _, _ in found)
        finished = (port.call.module for port in trace.values if port.is_output)
        modules = [name for name in dict.fromkeys([*finished, *measured]) if name in measured]
        modules.sort(key=lambda name: not name)
        depth = max((name.count(".") + 1 for name in modules), default=1)
        while depth > 1 and len({_cut(name, depth) for name in modules}) > _MOST_MODULES:
            depth -= 1
        rows: dict[str, dict[Phase, float]] = {_cut(name, depth): {} for name in modules}
        for module, phase, error in found:
            row = rows[_cut(module, depth)]
            row[phase] = max(row.get(phase, 0.0), float(f"{min(error, NO_NUMBER):.3g}"))
        return {name: tuple(map(row.get, Phase)) for name, row in rows.items()}


def _place(mismatch: Mismatch) -> tuple[int, int]:
    return mismatch.position, mismatch.order


def _cut(module: str, depth: int) -> str:
    return ".".join(module.split(".")[:depth])

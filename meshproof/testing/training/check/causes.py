"""Finds the module in which a user's plan goes wrong, and the usual causes of that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from meshproof.core.records import Phase
from meshproof.testing.training.activations import Activation, compare_traces, lasting
from meshproof.testing.training.check.parallel import ParallelModel
from meshproof.testing.training.check.peers import Peers
from meshproof.testing.training.check.plain import Expected, Pass, PlainModel
from meshproof.testing.training.check.recipe import Recipe
from meshproof.testing.training.comparison import (
    error_of,
    factor_between,
    module_of,
    scale_of,
    widened,
)
from meshproof.testing.training.coverage import is_data_parallel
from meshproof.testing.training.shards import Shard, is_misdescribed
from meshproof.testing.training.step_comparison import StepComparison
from meshproof.testing.training.task import DataSplit
from meshproof.testing.training.trace import Trace

_SAMPLE = 256  # values of an activation that tell whether the ranks' sum is right
_COMMUNICATED = (
    "the loss communicates, and differs from what it gives in a world of one: is the factor of the "
    "data-parallel size missing? Ask the mesh for that size inside the loss, and not beforehand"
)
_AFTER_THE_GRADIENTS = {
    "clipping": "the gradients were right until they were clipped: is the norm a local one, of "
    "this rank's shards alone?",
    "optimizer": "the gradients were right: does the optimizer miss this parameter, or take a "
    "norm of local shards?",
    "buffer": "one process would change it with all the ranks' batches: is its all-reduce missing?",
}


class Causes:
    """A cause joins the message of a rank's first mismatch. Every rank must make each call."""

    def __init__(
        self,
        recipe: Recipe,
        parallel: ParallelModel,
        peers: Peers,
        partners: Sequence[int],
        split: DataSplit,
        untied: Mapping[str, str],
    ) -> None:
        self._recipe, self._parallel, self._peers = recipe, parallel, peers
        self._partners, self._split, self._untied = partners, split, untied
        self._named = False

    def add(self, step: StepComparison, stage: str) -> None:
        self._name(step, _AFTER_THE_GRADIENTS[stage])

    def of_start(self, step: StepComparison, plain: PlainModel) -> None:
        step.explain([], Trace(copies=True))
        if (module := _first_module(step)) is None:
            return
        cause = "the plan must start from the weights that model() gives, under the same names"
        for name, shard in reversed(self._parallel.parameters().items()):
            whole = plain.named.get(name) if module_of(name) == module else None
            if whole is not None and shard.values.shape != shard.slice_of(whole).shape:
                cause = f"if it is a plain slice, declare it with slices={{{name!r}: DIMENSION}}"
        self._name(step, next(self._of_layout(module), cause))

    def of_passes(
        self,
        step: StepComparison,
        found: Sequence[Pass],
        expected: Expected,
        gradients: Mapping[str, Shard],
        batch: int,
    ) -> None:
        origin = self.draw(step, found, expected, batch)
        averaged = self._peers.assemble(gradients, expected.gradients)
        if (module := _first_module(step)) is None:
            return
        at = step.evidence.mismatches[0].location
        if origin or (at and at.phase is Phase.FORWARD):
            causes = self._of_activations(step, origin, expected, found[0])
        else:
            causes = self._of_gradients(step, module, gradients, averaged, expected)
        self._name(step, next(causes, ""))

    def draw(
        self, step: StepComparison, found: Sequence[Pass], expected: Expected, batch: int
    ) -> Activation | None:
        """Explain the step by its first microbatch that goes wrong, or else its last."""
        every = [
            (self._with_sums(compare_traces(one.trace, right.trace), step.tolerance), right.trace)
            for one, right in zip(found, expected.passes[batch], strict=True)
        ]
        if expected.disputed:  # then a sum that is still to be taken is not where it begins
            every = [([a for a in some if not a.partial], trace) for some, trace in every]
        wrong = (
            (activations, trace)
            for activations, trace in every
            if any(a.error > step.tolerance for a in lasting(activations, trace, step.tolerance))
        )
        return step.explain(*next(wrong, every[-1]))

    def _with_sums(self, activations: list[Activation], tolerance: float) -> list[Activation]:
        wrong = {(a.phase, a.port): a for a in activations if a.error > tolerance}
        samples = self._peers.gather({key: _sample(a.shard.values) for key, a in wrong.items()})
        for key, activation in wrong.items():
            due = _sample(activation.shard.slice_of(activation.whole))
            parts = [samples[rank].get(key) for rank in self._partners]
            terms = [part for part in parts if part is not None and part.shape == due.shape]
            if len(terms) == len(parts) > 1:
                activation.partial = error_of(torch.stack(terms).sum(0), due, due) <= tolerance
        return activations

    def _of_activations(
        self,
        step: StepComparison,
        origin: Activation | None,
        expected: Expected,
        found: Pass,
    ) -> Iterator[str]:
        if expected.unmatched or expected.misdrawn:
            return
        if expected.disputed:
            yield (
                f"ranks that share a batch drew different random numbers in "
                f"{expected.disputed[0] or 'the model'}: seed them alike"
            )
        if origin and origin.partial:
            yield "the sum over the ranks is right: is an all-reduce missing?"
        types = {t.dtype for t in found.trace.values.values() if t.element_size() < 4}
        if types and self._recipe.precision is torch.float32 and not self._recipe.tolerance:
            yield f"the model computes in 16 bits: say so with precision={types.pop()}"
        yield from self._of_batches()
        if origin and origin.phase is Phase.FORWARD and step.number > 1:
            yield "the first step was right: does it compute with stale weights?"
        if not origin and self._split.size > 1 and not self._recipe.count:
            yield "if the plan scales each rank's loss by its number of tokens, pass count="
        if not origin and expected.communicated:
            yield _COMMUNICATED

    def _of_gradients(
        self,
        step: StepComparison,
        module: str,
        found: Mapping[str, Shard],
        averaged: Mapping[str, Tensor],
        expected: Expected,
    ) -> Iterator[str]:
        scale = scale_of(expected.gradients.values())

        def agree(actual: Tensor, whole: Tensor) -> bool:
            return error_of(actual, whole, whole, scale) <= step.tolerance

        yield from self._of_layout(module)
        for name, first in self._untied.items():
            if module in (module_of(name), module_of(first)):
                yield f"{name} is tied to {first} in the plain model, and the plan has untied them"
        if is_mean_of_means(averaged, expected):
            yield (
                "the loss is a mean of the ranks' means, and they count different numbers of "
                "tokens: divide each rank's sum by the mean count over all ranks"
            )
        if expected.communicated:
            yield _COMMUNICATED
        for name, whole in expected.gradients.items():
            if module_of(name) == module and name in found and name in averaged:
                own, shard = widened(found[name].values), found[name]
                if own.shape != (mean := shard.slice_of(averaged[name])).shape:
                    continue
                factor = factor_between(averaged[name], whole, step.tolerance)
                mends = factor is not None or agree(averaged[name], whole)
                if mends and error_of(own, mean, averaged[name], scale) > step.tolerance:
                    yield from self._of_batches()
                    yield "the ranks each hold a part of it: is an all-reduce missing?"
        yield from self._of_batches()

    def _of_layout(self, module: str) -> Iterator[str]:
        for name, tensor in self._parallel.dtensors().items():
            if module_of(name) == module and is_misdescribed(tensor):
                yield (
                    f"torch fault 'fsdp2-strided-shard': FSDP2 has sharded {name} along the "
                    "dimension that a _StridedShard had cut, so its placements no longer describe "
                    "it, and its state dict is wrong. Leave it whole under TP, or out of FSDP2"
                )

    def _of_batches(self) -> Iterator[str]:
        if self._split.size > 1 and not is_data_parallel(self._parallel.model):
            yield (
                f"the {self._split.size} data-parallel ranks get different batches, and the plan "
                'has no FSDP or DDP: is an all-reduce missing? For TP alone, choose the mesh "tp"'
            )

    def _name(self, step: StepComparison, cause: str) -> None:
        if step.is_first_wrong and cause and not self._named:
            first = step.evidence.mismatches[0]
            step.evidence.mismatches[0] = replace(first, message=f"{first.message}; {cause}")
            self._named = True


def is_mean_of_means(gradients: Mapping[str, Tensor], expected: Expected) -> bool:
    """Whether they are far nearer to that than to the truth, as rounding never makes them."""

    def distance(others: Mapping[str, Tensor]) -> float:
        squares = (
            (gradients.get(name, 0.0) - each).square().sum() for name, each in others.items()
        )
        return math.sqrt(sum(squares))

    return bool(expected.mean_of_means) and (
        2 * distance(expected.mean_of_means) < distance(expected.gradients)
    )


def _first_module(step: StepComparison) -> str | None:
    at = step.evidence.mismatches[0].location if step.is_first_wrong else None
    return (at.module or "") if at else None


def _sample(values: Tensor) -> Tensor:
    return values.flatten()[:: values.numel() // _SAMPLE | 1].clone()

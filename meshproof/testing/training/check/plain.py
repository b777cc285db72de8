"""The reference of a user's model: one process on the CPU in float64, with no plan.

Each step starts from the parallel model's weights, once they have been shown right, and its
optimizer gets the parallel model's gradients. So rounding never builds up or is magnified.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from meshproof.testing import torch_private
from meshproof.testing.training.check import buffers
from meshproof.testing.training.check.alone import Alone
from meshproof.testing.training.check.batches import Batches
from meshproof.testing.training.check.changes import change_of
from meshproof.testing.training.check.choices import Choices, Recorder, Replay
from meshproof.testing.training.check.recipe import Recipe, step_first
from meshproof.testing.training.check.trees import Feed, mapped, tensors_in, ways_to_feed
from meshproof.testing.training.check.widening import Widening
from meshproof.testing.training.comparison import with_true_zeros
from meshproof.testing.training.reference import clip_by_hand
from meshproof.testing.training.task import as_reference, seeded
from meshproof.testing.training.trace import Trace, Tracer


class CannotJudge(RuntimeError):
    """The reference gives nothing to compare with. The message says what to change."""


@dataclass(frozen=True)
class Pass:
    """One microbatch, forward and backward."""

    outputs: dict[str, Tensor]  # by their paths, with the loss
    trace: Trace


@dataclass
class Expected:
    """One step, up to its gradients."""

    passes: dict[int, list[Pass]] = field(default_factory=dict)  # by batch, then by microbatch
    gradients: dict[str, Tensor] = field(default_factory=dict)
    mean_of_means: dict[str, Tensor] = field(default_factory=dict)  # the gradients without `count`
    unmatched: list[str] = field(default_factory=list)  # as in `Replay`
    disputed: list[str] = field(default_factory=list)
    misdrawn: list[tuple[str, str, str]] = field(default_factory=list)
    communicated: bool = False  # the model or its loss called a collective


def outputs_of(output: Any, loss: object) -> dict[str, Tensor]:
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
        raise TypeError(f"loss() must return one number that has a gradient, and gave {found}")
    floats = (item for item in tensors_in(output, "output") if item[1].is_floating_point())
    named = {path: tensor for path, tensor in floats if tensor is not loss} | {"loss": loss}
    return {path: torch_private.copy_unobserved(tensor) for path, tensor in named.items()}


class PlainModel:
    def __init__(self, recipe: Recipe, seed: int, sample: Any) -> None:
        self._recipe, self._seed, self._sample = recipe, seed, sample
        self._alone = Alone()
        self.feed, self.makes_choices = self._find_way()
        self.named = dict(self.model.named_parameters())
        self.per_rank = buffers.running_statistics(self.model)
        self.rough: set[str] = set()  # parameters whose optimizer computes in 16 bits
        self.clipped = False
        self.draws: Counter[tuple[str, float]] = Counter()  # as in `Replay`, over all steps
        with self._guarded(optimizers_only=True):
            self._optimizers = recipe.optimizers(self.model)

    def parameters(self) -> dict[str, Tensor]:
        return {name: parameter.detach().clone() for name, parameter in self.named.items()}

    def load(self, parameters: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> None:
        for name, value in parameters.items():
            self.named[name].detach().copy_(value)
        buffers.set_buffers(self.model, others)

    def run(
        self,
        batches: Batches,
        choices: Mapping[tuple[int, int], Sequence[Choices]],
        found_buffers: Mapping[str, Tensor],
    ) -> Expected:
        """Every rank's batches. `choices` are by batch and microbatch."""
        expected, start, ends = Expected(), buffers.buffers_of(self.model), []
        self._alone.communicated = False
        with self._guarded(), Tracer(self.model, copies=True) as tracer:
            tracer.watch_parameters()
            for batch in range(len(batches.ranks)):
                buffers.set_buffers(self.model, start)
                for index in range(self._recipe.accumulate):
                    tolerance = self._recipe.tolerance_for(self._recipe.precision)
                    replay = Replay(tracer, choices.get((batch, index), ()), tolerance)
                    self._add_pass(expected, batches, batch, index, tracer, replay)
                ends.append(buffers.buffers_of(self.model))
        with self._guarded():
            self._settle_buffers(start, ends, batches, found_buffers)
        if not all(gradient.isfinite().all() for gradient in expected.gradients.values()):
            raise CannotJudge(
                "the plain model's own gradients are NaN or infinite, so the plan cannot be "
                "judged: does every batch have labels that count?"
            )
        if not any(gradient.any() for gradient in expected.gradients.values()):
            raise CannotJudge("the plain model's gradients are all zero, so any plan would pass")
        if self.widening.dtype is not torch.float64 or self.widening.narrowed:
            expected.gradients = with_true_zeros(expected.gradients)
        expected.communicated = self._alone.communicated
        return expected

    def update(self, own: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Clip its `own` gradients and return them, but step with `theirs`."""
        clipped: dict[str, Tensor] = {}

        def exchange() -> None:
            clipped.update({n: p.grad.clone() for n, p in self.named.items() if p.grad is not None})
            self._set_gradients(theirs)

        with self._guarded():
            self._set_gradients(own)
            if callable(clip := self._recipe.clip):
                clip(self.model)
                after = ((self.named[name].grad, was) for name, was in own.items())
                self.clipped |= any(now is None or not now.equal(was) for now, was in after)
            elif clip:
                gradients = [p.grad for p in self.named.values() if p.grad is not None]
                self.clipped |= bool(clip_by_hand(gradients, clip) > clip)
        with self._guarded(optimizers_only=True):
            for optimizer in self._optimizers:
                with torch_private.dispatching(functools.partial(self._watch_casts, optimizer)):
                    first = optimizer is self._optimizers[0]
                    step_first(optimizer, exchange) if first else optimizer.step()
        return clipped

    def _add_pass(
        self,
        expected: Expected,
        batches: Batches,
        batch: int,
        index: int,
        tracer: Tracer,
        replay: Replay,
    ) -> None:
        self._set_gradients({})
        data = mapped(batches.data[index][batch], self.widening.cast)
        following = replay.watching() if self.makes_choices else contextlib.nullcontext()
        with self.widening.applied(), following:
            with tracer.forward_pass() as trace:
                output = self.feed(self.model, data)
                loss = self._recipe.loss(output, data)
            outputs, replay.in_forward = outputs_of(output, loss), False
            (batches.share_of_microbatch(index) * loss).backward()
        if batch != batches.own:
            trace.forget()
        expected.passes.setdefault(batch, []).append(Pass(outputs, trace))
        expected.unmatched += replay.unmatched
        expected.disputed += replay.disputed
        expected.misdrawn += replay.misdrawn
        self.draws.update(replay.draws)
        sums = [(expected.gradients, batches.weight(batch, index))]
        if batches.is_counted:
            sums.append((expected.mean_of_means, batches.weight_without_count(batch)))
        for name, parameter in self.named.items():
            if parameter.grad is not None:
                for total, weight in sums:
                    total[name] = weight * parameter.grad.to_dense() + total.get(name, 0.0)

    def _settle_buffers(
        self,
        start: Mapping[str, Tensor],
        ends: Sequence[Mapping[str, Tensor]],
        batches: Batches,
        found: Mapping[str, Tensor],
    ) -> None:
        settled = dict(ends[batches.own])
        for name, was in start.items():
            values = [end.get(name, was) for end in ends]
            shared = name not in self.per_rank and all(each.shape == was.shape for each in values)
            if len(ends) > 1 and shared and not all(map(was.equal, values)):
                adds_up = functools.partial(self._adds_up, name, start)
                value = buffers.combined(was, values, batches.ranks, adds_up, found.get(name))
                settled[name] = value if was.is_floating_point() else value.round()
        buffers.set_buffers(self.model, settled)

    def _adds_up(self, name: str, start: Mapping[str, Tensor]) -> bool:
        """Whether a batch of twice the rows changes a buffer twice as much."""
        changes = []
        for times in (1, 2):
            buffers.set_buffers(self.model, start)
            data = mapped(self._sample, self.widening.cast)
            data = mapped(data, lambda t, times=times: torch.cat([t] * times) if t.ndim else t)  # type: ignore[misc]
            try:
                with self.widening.applied():
                    self.feed(self.model, data)
            except Exception:  # the batch is not one of rows
                return True
            changes.append(change_of(start[name], self.model.get_buffer(name)).norm())
        return bool(changes[1] > 1.5 * changes[0])

    def _find_way(self) -> tuple[Feed, bool]:
        """How the model takes the batch, in float64 if it can. And whether it makes choices."""
        errors = []
        for dtype in (torch.float64, torch.float32):
            with as_reference():
                self.widening = Widening(dtype)
                self.model = self.widening.convert(self._recipe.build(self._seed).cpu())
            start = buffers.buffers_of(self.model)
            for feed in ways_to_feed(self.model, self._sample):
                try:
                    return feed, self._try(feed)
                except Exception as error:
                    errors.append(error)
                finally:
                    buffers.set_buffers(self.model, start)
        # A way that the signature of `forward` refuses says least about the cause.
        cause = min(errors, key=lambda error: "argument" in str(error))
        raise _failure(cause) from cause

    def _try(self, feed: Feed) -> bool:
        data = mapped(self._sample, self.widening.cast)
        with (
            as_reference(),
            seeded(self._seed, "trial"),
            self._alone.applied(),
            Tracer(self.model, copies=False) as tracer,
        ):
            recorder = Recorder(tracer)
            with self.widening.applied(), recorder.watching():
                output = feed(self.model, data)
                outputs_of(output, self._recipe.loss(output, data))
        return bool(recorder.choices)

    def _set_gradients(self, gradients: Mapping[str, Tensor]) -> None:
        for name, parameter in self.named.items():
            given = gradients.get(name)
            parameter.grad = None if given is None else given.to(parameter.dtype, copy=True)

    def _watch_casts(self, optimizer: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs.get("dtype") in (torch.bfloat16, torch.float16):  # as Muon does
            held = {id(p) for group in optimizer.param_groups for p in group["params"]}
            self.rough |= {name for name, parameter in self.named.items() if id(parameter) in held}
        return op(*args, **kwargs)

    @contextlib.contextmanager
    def _guarded(self, optimizers_only: bool = False) -> Iterator[None]:
        """Leaves the generator as it was, since the parallel model may draw from it."""
        with as_reference(), seeded(self._seed, "reference"), self._alone.applied(optimizers_only):
            try:
                yield
            except Exception as error:
                raise _failure(error) from error


def _failure(error: Exception) -> CannotJudge:
    return CannotJudge(
        f"the reference, which is the plain model on the CPU, raised {type(error).__name__}: "
        f"{error}. model, batch, loss and optimizer must work there without the plan. Put "
        "kernels that need a device in place in parallelize."
    )

"""The same training in one process, on the CPU, in float64, with no communication."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from meshproof.testing.training.task import DataSplit, MakeOptimizer, Task, as_reference
from meshproof.testing.training.trace import Trace, Tracer

_MOST_KEPT = 32
_KEPT_BYTES = 256 << 20  # on each rank, of references that no case is using


@dataclass(frozen=True)
class ReferenceStep:
    """One step."""

    output: Tensor  # for this rank's batch
    loss: Tensor
    norm: Tensor  # of all the gradients, before they were clipped
    gradients: dict[str, Tensor]
    parameters: dict[str, Tensor]  # after the update
    optimizer: dict[str, dict[str, Tensor]]  # by the kind of state, then by parameter


class Reference:
    """`dtype` is float64 except to calibrate the tolerances."""

    @as_reference()
    def __init__(
        self,
        task: Task,
        make_optimizer: MakeOptimizer,
        split: DataSplit,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self._task, self._split, self._dtype = task, split, dtype
        self._model = task.build().to(dtype)
        self._named = dict(self._model.named_parameters())
        self._optimizer = make_optimizer(self._model.parameters())
        self._steps: list[ReferenceStep] = []

    def step(self, number: int) -> ReferenceStep:
        """Steps count from 1. Each is computed once."""
        while len(self._steps) < number:
            self._steps.append(self._train(len(self._steps) + 1))
        return self._steps[number - 1]

    @functools.cached_property
    @as_reference()
    def first_parameters(self) -> dict[str, Tensor]:
        return _copied(dict(self._task.build().to(self._dtype).named_parameters()))

    @as_reference()
    def traced(self, number: int) -> Trace:
        """That step again, on this rank's batch. Only a step that went wrong needs it."""
        model = self._task.build().to(self._dtype)
        if number > 1:
            model.load_state_dict(self.state_dict(number - 1), strict=False)
        inputs, targets = map(self._cast, self._task.data(number, self._split.batch))
        with Tracer(model, copies=True) as tracer:
            tracer.watch_parameters()
            with tracer.forward_pass():
                loss = self._task.loss(model(inputs), targets)
            loss.backward()
        return tracer.trace

    def state_dict(self, number: int) -> dict[str, Tensor]:
        """The parameters after a step, with a tied one under each of its names."""
        values = {self._named[name]: value for name, value in self.step(number).parameters.items()}
        return {name: values[p] for name, p in self._model.named_parameters(remove_duplicate=False)}

    @property
    def size_in_bytes(self) -> int:
        """Roughly: a parameter, its gradient and two moments, live and for each step."""
        return 4 * (len(self._steps) + 1) * sum(p.nbytes for p in self._named.values())

    @as_reference()
    def _train(self, number: int) -> ReferenceStep:
        for parameter in self._named.values():
            parameter.grad = None
        seen = []
        for batch, weight in enumerate(self._split.batch_weights()):
            inputs, targets = map(self._cast, self._task.data(number, batch))
            output = self._model(inputs)
            loss = self._task.loss(output, targets)
            (weight * loss).backward()
            seen.append((output.detach(), loss.detach()))
        gradients = {name: p.grad for name, p in self._named.items() if p.grad is not None}
        norm = clip_by_hand(list(gradients.values()), self._task.max_norm)
        gradients = _copied(gradients)
        self._optimizer.step()
        output, loss = seen[self._split.batch]
        return ReferenceStep(
            output, loss, norm, gradients, _copied(self._named), self._optimizer_state()
        )

    def _optimizer_state(self) -> dict[str, dict[str, Tensor]]:
        kinds: dict[str, dict[str, Tensor]] = {}
        for name, parameter in self._named.items():
            for kind, value in self._optimizer.state.get(parameter, {}).items():
                if isinstance(value, Tensor):
                    kinds.setdefault(kind, {})[name] = value.clone()
        return kinds

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


def clip_by_hand(gradients: Sequence[Tensor], max_norm: float | None) -> Tensor:
    """torch's own is under test. Returns the norm before clipping."""
    norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
    if max_norm is not None:
        for gradient in gradients:
            gradient.mul_(clipping_factor(float(norm), max_norm))
    return norm


def clipping_factor(norm: float, max_norm: float) -> float:
    return min(1.0, max_norm / (norm + 1e-6))


_kept: dict[tuple[Task, MakeOptimizer, DataSplit], Reference] = {}


def reference_for(task: Task, make_optimizer: MakeOptimizer, split: DataSplit) -> Reference:
    """Cases that train alike share a reference. Those used longest ago make room."""
    key = (task, make_optimizer, split)
    reference = _kept.pop(key, None)
    while (
        sum(each.size_in_bytes for each in _kept.values()) > _KEPT_BYTES or len(_kept) > _MOST_KEPT
    ):
        del _kept[next(iter(_kept))]
    _kept[key] = reference or Reference(task, make_optimizer, split)
    return _kept[key]


def _copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}

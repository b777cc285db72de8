"""The truth: the same training in one process, on the CPU, in float64, with no communication."""

import functools
from dataclasses import dataclass

from torch import Tensor

from suite.training.task import DataSplit, MakeOptimizer, Task


@dataclass(frozen=True)
class Step:
    output: Tensor  # for this rank's batch
    loss: Tensor
    gradients: dict[str, Tensor]
    parameters: dict[str, Tensor]  # after the update


class Reference:
    def __init__(self, task: Task, make_optimizer: MakeOptimizer, split: DataSplit) -> None:
        self._task, self._split = task, split
        self._model = task.build().double()
        self._optimizer = make_optimizer(self._model.parameters())
        self._steps: list[Step] = []

    def step(self, number: int) -> Step:
        """Steps count from 1. Each is computed once."""
        while len(self._steps) < number:
            self._steps.append(self._train(len(self._steps) + 1))
        return self._steps[number - 1]

    def _train(self, number: int) -> Step:
        self._optimizer.zero_grad()
        seen = []
        for batch, weight in enumerate(self._split.batch_weights()):
            inputs, targets = map(_widened, self._task.data(number, batch))
            output = self._model(inputs)
            loss = self._task.loss(output, targets)
            (weight * loss).backward()
            seen.append((output.detach(), loss.detach()))
        named = dict(self._model.named_parameters())
        gradients = {name: p.grad.clone() for name, p in named.items() if p.grad is not None}
        self._optimizer.step()
        parameters = {name: parameter.detach().clone() for name, parameter in named.items()}
        return Step(*seen[self._split.batch], gradients, parameters)


@functools.lru_cache(maxsize=16)
def reference_for(task: Task, make_optimizer: MakeOptimizer, split: DataSplit) -> Reference:
    return Reference(task, make_optimizer, split)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor

"""Trains a parallel model beside the reference, and compares the two at every step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from meshproof.records import Tally
from suite.harness.rank.evidence import Evidence
from suite.training.comparison import FLOAT32_BOUND, compare, compare_named
from suite.training.mesh import Mesh2D
from suite.training.reference import reference_for
from suite.training.shards import Holdings, shard_of
from suite.training.task import DataSplit, MakeOptimizer, Task, sgd


class Parity:
    def __init__(self, mesh: Mesh2D, evidence: Evidence, seed: int) -> None:
        self._device, self._evidence, self._seed = mesh.device, evidence, seed
        self._split = DataSplit(mesh.dp.size(), mesh.dp.get_local_rank())
        evidence.count(Tally(bound=FLOAT32_BOUND))  # so that a check that never compares fails

    def task(
        self,
        model: Callable[[], nn.Module],
        batch: Callable[[], tuple[Tensor, Tensor]],
        loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.mse_loss,
    ) -> Task:
        """`model` and `batch` draw from torch's CPU generator, which is seeded for each call."""
        return Task(model, batch, loss, self._seed)

    def train(
        self, task: Task, model: nn.Module, *, steps: int, optimizer: MakeOptimizer = sgd
    ) -> None:
        """Compare the output, the loss, every gradient and every parameter, at each step."""
        evidence, split, bound = self._evidence, self._split, FLOAT32_BOUND
        reference = reference_for(task, optimizer, split)
        holdings, updater = Holdings(model), optimizer(model.parameters())
        for number in range(1, steps + 1):
            truth, step = reference.step(number), f"step {number}"
            inputs, targets = (t.to(self._device) for t in task.data(number, split.batch))
            updater.zero_grad(set_to_none=number % 2 == 0)
            output = model(inputs)
            loss = task.loss(output, targets)
            (split.weight * loss).backward()
            with torch.no_grad():
                compare(evidence, f"{step}, output", shard_of(output), truth.output, bound)
                compare(evidence, f"{step}, loss", shard_of(loss), truth.loss, bound)
                what = f"{step}, gradient of {{}}"
                compare_named(evidence, what, holdings.gradients(), truth.gradients, bound)
                updater.step()
                what = f"{step}, parameter {{}}"
                compare_named(evidence, what, holdings.parameters(), truth.parameters, bound)

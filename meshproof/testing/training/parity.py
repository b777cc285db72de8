"""Trains a parallel model beside the reference, and compares the two at every step."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from meshproof.core.records import ErrorStats
from meshproof.testing.evidence import Evidence
from meshproof.testing.training.comparison import (
    FLOAT32_TOLERANCE,
    TOLERANCES,
    compare,
    compare_named,
)
from meshproof.testing.training.mesh import Mesh2D, place_in
from meshproof.testing.training.reference import reference_for
from meshproof.testing.training.shards import LocalShards, Shard, shard_of
from meshproof.testing.training.task import DataSplit, MakeOptimizer, Task, sgd


class Parity:
    def __init__(self, mesh: Mesh2D, evidence: Evidence, seed: int) -> None:
        self._mesh, self._evidence, self._seed = mesh, evidence, seed
        evidence.count(
            ErrorStats(bound=FLOAT32_TOLERANCE)
        )  # so that a check that never compares fails

    def task(
        self,
        model: Callable[[], nn.Module],
        batch: Callable[[], tuple[Tensor, Tensor]],
        loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.mse_loss,
    ) -> Task:
        """`model` and `batch` draw from torch's CPU generator, which is seeded for each call."""
        return Task(model, batch, loss, self._seed)

    def train(
        self,
        task: Task,
        model: nn.Module,
        *,
        steps: int,
        optimizer: MakeOptimizer = sgd,
        precision: torch.dtype = torch.float32,
    ) -> "Training":
        """Compare the output, the loss, every gradient and every parameter, at each step."""
        if precision not in TOLERANCES:
            raise ValueError(
                f"there are tolerances for {list(TOLERANCES)}, and none for {precision}"
            )
        training = Training(
            task, model, optimizer, self._mesh, self._evidence, TOLERANCES[precision]
        )
        training.run(steps)
        return training

    def start(self, task: Task, model: nn.Module, optimizer: MakeOptimizer = sgd) -> "Training":
        """For a check that takes the steps itself."""
        return self.train(task, model, steps=0, optimizer=optimizer)


class Training:
    """A parallel model and its optimizer, at some step of the reference's training."""

    def __init__(
        self,
        task: Task,
        model: nn.Module,
        make_optimizer: MakeOptimizer,
        mesh: Mesh2D,
        evidence: Evidence,
        tolerance: float,
    ) -> None:
        self.task, self.model, self.evidence, self.device = task, model, evidence, mesh.device
        self.split = DataSplit(mesh.dp.size(), place_in(mesh.dp))
        self.reference = reference_for(task, make_optimizer, self.split)
        self.holdings, self.optimizer = LocalShards(model), make_optimizer(model.parameters())
        self.number = 0  # of the latest step
        self.elsewhere: Collection[str] = ()  # parameters of other stages of a pipeline
        self.tolerance = tolerance

    def run(self, steps: int) -> None:
        for step in self.steps(steps):
            step.forward().backward()
            step.update()

    def steps(self, count: int) -> Iterator["Step"]:
        for _ in range(count):
            self.number += 1
            self.optimizer.zero_grad(set_to_none=self.number % 2 == 1)
            yield Step(self)

    def weighted_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        """With this rank's weight, which its gradients must carry."""
        return self.split.weight * self.task.loss(output, targets)

    def compare(self, what: str, tensor: Tensor, whole: Tensor) -> None:
        compare(self.evidence, what, shard_of(tensor), whole, self.tolerance)

    def compare_named(
        self, what: str, shards: Mapping[str, Shard], reference: Mapping[str, Tensor]
    ) -> None:
        compare_named(self.evidence, what, shards, reference, self.tolerance, self.elsewhere)


class Step:
    """This rank's batch for one step, and the comparisons that belong to it."""

    def __init__(self, training: Training) -> None:
        self._training, self._name = training, f"step {training.number}"
        self.expected = training.reference.step(training.number)
        batch = training.task.data(training.number, training.split.batch)
        self.inputs, self.targets = (tensor.to(training.device) for tensor in batch)

    def forward(self) -> Tensor:
        """Compare the output and the loss. Returns the loss to call `backward` on."""
        output = self._training.model(self.inputs)
        loss = self._training.task.loss(output, self.targets)
        self.compare("output", output, self.expected.output)
        self.compare("loss", loss, self.expected.loss)
        return self._training.split.weight * loss

    def update(self) -> None:
        """Compare the gradients, step the optimizer, and compare the parameters."""
        self.compare_gradients()
        self._training.optimizer.step()
        self.compare_parameters()

    def compare(self, what: str, tensor: Tensor, whole: Tensor) -> None:
        self._training.compare(f"{self._name}, {what}", tensor, whole)

    def compare_gradients(self, shards: Mapping[str, Shard] | None = None) -> None:
        shards = self._training.holdings.gradients() if shards is None else shards
        what = f"{self._name}, gradient of {{}}"
        self._training.compare_named(what, shards, self.expected.gradients)

    def compare_parameters(self) -> None:
        shards, what = self._training.holdings.parameters(), f"{self._name}, parameter {{}}"
        self._training.compare_named(what, shards, self.expected.parameters)
        if (
            self._training.tolerance > FLOAT32_TOLERANCE
        ):  # so loose that no update at all would pass it
            self._compare_changes(shards)

    def _compare_changes(self, shards: Mapping[str, Shard]) -> None:
        first = self._training.reference.first_parameters
        changes = dict(shards)
        for name, shard in shards.items():
            if name in first and shard.values.shape == (was := shard.slice_of(first[name])).shape:
                changes[name] = replace(shard, values=shard.values.detach().cpu().double() - was)
        expected = {name: now - first[name] for name, now in self.expected.parameters.items()}
        self._training.compare_named(f"{self._name}, change of {{}}", changes, expected)

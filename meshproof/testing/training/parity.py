"""Trains a parallel model beside the reference, and compares the two at every step."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from meshproof.core.records import ErrorStats, Phase
from meshproof.testing.evidence import Evidence
from meshproof.testing.training.activations import compare_traces
from meshproof.testing.training.check.lockstep import check
from meshproof.testing.training.check.recipe import Recipe, own_loss
from meshproof.testing.training.comparison import (
    FLOAT32_TOLERANCE,
    compare_named,
    tolerance_of,
    widened,
)
from meshproof.testing.training.coverage import axes_of_size_one, warn_of_unsplit
from meshproof.testing.training.mesh import Mesh2D, place_in
from meshproof.testing.training.reference import reference_for
from meshproof.testing.training.shards import LocalShards, Shard, shard_of
from meshproof.testing.training.step_comparison import StepComparison
from meshproof.testing.training.task import DataSplit, MakeOptimizer, Task, by_block, sgd
from meshproof.testing.training.trace import Trace, Tracer


class Parity:
    """The `parity` fixture.

    `is_own` holds for a user's check. `split_elsewhere` are the mesh's axes that other cases of
    the check give several ranks.
    """

    def __init__(
        self,
        mesh: Mesh2D,
        evidence: Evidence,
        seed: int,
        is_own: bool = False,
        split_elsewhere: frozenset[str] = frozenset(),
    ) -> None:
        self._mesh, self._evidence, self._seed = mesh, evidence, seed
        self._is_own, self._split_elsewhere = is_own, split_elsewhere
        # So that a check that never compares fails.
        evidence.count(ErrorStats(bound=FLOAT32_TOLERANCE))

    def check(
        self,
        model: Callable[[], nn.Module],
        batch: Callable[[], Any],
        parallelize: Callable[[Any], object],
        loss: Callable[[Any, Any], Tensor] = own_loss,
        **options: Any,
    ) -> None:
        """Train a model under a plan, and hold every step against the plain model in float64.

        The options are `optimizer`, `count`, `steps`, `precision`, `tolerance`, `clip`,
        `accumulate` and `slices`.
        """
        recipe, mesh = Recipe(model, batch, parallelize, loss, **options), self._mesh
        check(recipe, mesh.dp, mesh.device, self._seed, self._evidence, self._split_elsewhere)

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
        tolerance = tolerance_of(precision)
        if self._is_own:
            warn_of_unsplit(self._evidence, axes_of_size_one(model) - self._split_elsewhere)
        parameters = model.parameters() if self._is_own else by_block(model)
        training = Training(
            task, model, optimizer, parameters, self._mesh, self._evidence, tolerance
        )
        training.run(steps)
        return training

    def start(
        self,
        task: Task,
        model: nn.Module,
        optimizer: MakeOptimizer = sgd,
        precision: torch.dtype = torch.float32,
    ) -> "Training":
        """For a check that takes the steps itself."""
        return self.train(task, model, steps=0, optimizer=optimizer, precision=precision)


class Training:
    """A parallel model and its optimizer, at some step of the reference's training."""

    def __init__(
        self,
        task: Task,
        model: nn.Module,
        make_optimizer: MakeOptimizer,
        parameters: Iterable[nn.Parameter],
        mesh: Mesh2D,
        evidence: Evidence,
        tolerance: float,
    ) -> None:
        self.task, self.model, self.evidence, self.device = task, model, evidence, mesh.device
        self.split = DataSplit(mesh.dp.size(), place_in(mesh.dp))
        self.reference = reference_for(task, make_optimizer, self.split)
        self.holdings, self.optimizer = LocalShards(model), make_optimizer(parameters)
        self.tracer = Tracer(model, copies=False)
        self.number = 0  # of the latest step
        self.elsewhere: Collection[str] = ()  # parameters of other stages of a pipeline
        self.tolerance = tolerance

    def run(self, steps: int) -> None:
        for step in self.steps(steps):
            step.forward().backward()
            step.update()

    def steps(self, count: int) -> Iterator["Step"]:
        with self.tracer if count else contextlib.nullcontext():
            for _ in range(count):
                self.number += 1
                self.optimizer.zero_grad(set_to_none=self.number % 2 == 1)
                yield (step := Step(self))
                step.explain()

    def weighted_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        """With this rank's weight, which its gradients must carry."""
        return self.split.weight * self.task.loss(output, targets)

    def compare_named(
        self, what: str, shards: Mapping[str, Shard], reference: Mapping[str, Tensor]
    ) -> None:
        compare_named(self.evidence, what, shards, reference, self.tolerance, self.elsewhere)


class Step:
    """This rank's batch for one step, and the comparisons that belong to it."""

    def __init__(self, training: Training) -> None:
        self._training, self._number = training, training.number
        self._comparison = StepComparison(training.evidence, self._number, training.tolerance)
        self._trace = Trace(copies=False)  # empty, where the check calls the model itself
        self.expected = training.reference.step(self._number)
        batch = training.task.data(self._number, training.split.batch)
        self.inputs, self.targets = (tensor.to(training.device) for tensor in batch)
        self._kept: Callable[[Tensor], Tensor] = lambda tensor: tensor  # of an activation

    def keep_positions(self, positions: Tensor) -> None:
        """Under context parallel, this rank computes only these of each sequence."""
        rows, length = self.targets.shape

        def kept(tensor: Tensor) -> Tensor:
            return tensor[:, positions] if tensor.shape[:2] == (rows, length) else tensor

        self._kept, self.inputs, self.targets = kept, kept(self.inputs), kept(self.targets)
        output = kept(self.expected.output)
        loss = self._training.task.loss(output, self.targets.cpu())
        self.expected = replace(self.expected, output=output, loss=loss)

    def forward(self) -> Tensor:
        """Compare the output and the loss. Returns the loss to call `backward` on."""
        with self._training.tracer.forward_pass() as self._trace:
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

    def compare(
        self, what: str, tensor: Tensor, whole: Tensor, phase: Phase = Phase.FORWARD
    ) -> None:
        self._comparison.compare(phase, what, shard_of(tensor), whole)

    def compare_gradients(
        self, shards: Mapping[str, Shard] | None = None, what: str = "gradient of {}"
    ) -> None:
        shards = self._training.holdings.gradients() if shards is None else shards
        self._compare_named(Phase.BACKWARD, what, shards, self.expected.gradients)

    def compare_parameters(self) -> None:
        shards = self._training.holdings.parameters()
        self._compare_named(Phase.UPDATE, "parameter {}", shards, self.expected.parameters)
        if self._training.tolerance > FLOAT32_TOLERANCE:  # no update at all would pass that
            self._compare_changes(shards)

    def explain(self) -> None:
        """If this is the first step to go wrong, find the module in which it did."""
        if self._comparison.is_first_wrong:
            expected = self._training.reference.traced(self._number)
            for tensors in (expected.values, expected.gradients):
                tensors.update({port: self._kept(each) for port, each in tensors.items()})
            self._comparison.explain(compare_traces(self._trace, expected), expected)

    def _compare_changes(self, shards: Mapping[str, Shard]) -> None:
        first = self._training.reference.first_parameters
        changes = dict(shards)
        for name, shard in shards.items():
            if name in first and shard.values.shape == (was := shard.slice_of(first[name])).shape:
                changes[name] = replace(shard, values=widened(shard.values) - was)
        expected = {name: now - first[name] for name, now in self.expected.parameters.items()}
        self._compare_named(Phase.UPDATE, "change of {}", changes, expected)

    def _compare_named(
        self, phase: Phase, what: str, shards: Mapping[str, Shard], reference: Mapping[str, Tensor]
    ) -> None:
        self._comparison.compare_named(phase, what, shards, reference, self._training.elsewhere)

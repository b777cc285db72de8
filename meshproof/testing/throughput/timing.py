"""Trains the model against the clock, and works out the figures."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor.parallel import loss_parallel

from meshproof.core import stragglers
from meshproof.core.measurements import (
    MATMUL_SHARE,
    SCALING,
    STEP_SPREAD,
    TOKENS,
    TRAINING,
    TRAINING_LOAD,
    Finding,
    Steps,
)
from meshproof.core.text import counted
from meshproof.testing import clocks, devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.hardware.verification import DeviceVerifier
from meshproof.testing.throughput import replicas
from meshproof.testing.throughput.llama import LlamaShape, wide_loss
from meshproof.testing.training.layouts import Layout
from meshproof.testing.training.mesh import Mesh2D, mesh_of
from meshproof.testing.training.shards import shard_of
from meshproof.testing.training.task import DataSplit, Task, mixed_seed
from meshproof.testing.world import World

Parallelize = Callable[[nn.Module, Mesh2D], None]

_WARM_STEPS = 2  # in which groups connect, kernels load and the allocator grows
_FEWEST_STEPS, _FEWEST_WHEN_LONG, _MOST_STEPS = 6, 40, 1000
_BATCHES = 16
_LOSS_FALLS_TO = 0.9  # of the first. A healthy one halves in the fewest steps


class Trainer:
    """The model on one mesh. It is sharded before it has memory, since no host need hold it."""

    def __init__(
        self, shape: LlamaShape, mesh: Mesh2D, parallelize: Parallelize, seed: int
    ) -> None:
        task = task_on(mesh, shape, seed)
        with torch.device("meta"):
            self.model = task.model()
        parallelize(self.model, mesh)
        self.model.to_empty(device=mesh.device)
        split = DataSplit(mesh.dp.size(), mesh.dp.get_local_rank())
        devices.seed(mesh.device.type, mixed_seed(seed, f"{split} {mesh.tp.get_local_rank()}"))
        for name, parameter in self.model.named_parameters():
            values = shard_of(parameter).values.detach()
            if parameter.ndim == 1:
                values.fill_(1)
            else:
                # A large tied embedding would have each token predict itself for many steps.
                gain = 0.1 if name == "embedding.weight" else 0.5
                values.normal_(std=gain / math.sqrt(parameter.size(1)))
        # Adam moves every weight at once, so a wider model takes a lower rate.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.5 / shape.width, fused=True)
        batches = (task.data(step, split.batch) for step in range(_BATCHES))
        self.batches = [[each.to(mesh.device) for each in batch] for batch in batches]
        self._losses: list[Tensor] = []

    def step(self) -> None:
        """Nothing here waits for the device."""
        tokens, targets = self.batches[len(self._losses) % _BATCHES]
        with loss_parallel():
            loss = wide_loss(self.model(tokens), targets)
            loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._losses.append(shard_of(loss).values.detach())

    def losses(self) -> list[float]:
        return torch.stack(self._losses).cpu().tolist()


@dataclass(frozen=True)
class Timed:
    seconds: list[float]  # of each step after the warm-up
    losses: list[float]  # of every step
    copies: replicas.Copies
    mesh: Mesh2D


@dataclass(frozen=True)
class Throughput:
    """The `throughput` fixture. What it requires fails on all ranks or on none."""

    shape: LlamaShape  # with the rows of one device
    long: bool
    world: World
    load_profile: LoadProfile
    exchange: StoreExchange
    evidence: Evidence
    seed: int

    def node_mesh(self, mesh: Mesh2D) -> Mesh2D:
        """This node's ranks alone, with the same TP if that fits into it."""
        ranks = self.world.ranks_per_node
        tp = 1 if ranks % mesh.tp.size() else mesh.tp.size()
        nodes = mesh_of(mesh.device, Layout(ranks // tp, tp, replicas=self.world.nodes))
        return replace(nodes, dp=nodes.both["dp"])

    def train(self, mesh: Mesh2D, parallelize: Parallelize) -> Timed:
        devices.collect(mesh.device)
        trainer = Trainer(self.shape, mesh, parallelize, self.seed)
        warm = self._time(trainer, _WARM_STEPS)[-1]
        fewest = _FEWEST_WHEN_LONG if self.long else _FEWEST_STEPS
        steps = min(max(fewest, round(self.load_profile.load_seconds / warm)), _MOST_STEPS)
        seconds = self._time(trainer, self.exchange.decide(steps, min))
        return Timed(seconds, trainer.losses(), replicas.copies_in(trainer.model, mesh), mesh)

    def require_falling_loss(self, timed: Timed) -> None:
        flaw = self.exchange.decide(loss_flaw(timed.losses), max)
        self.evidence.require(not flaw, flaw)

    def require_identical_replicas(self, timed: Timed) -> None:
        along_tp = replicas.sums_in_one_order(timed.mesh.dp.size(), self.world.device_backend)
        if not along_tp and timed.mesh.tp.size() > 1:
            self.evidence.note("the norms were not compared along TP, as sums may differ in order")

        def choose(every: list[list[Any]]) -> str:
            return replicas.flaw_in([replicas.Copies(*each) for each in every], along_tp)

        flaw = self.exchange.decide(timed.copies, choose)
        self.evidence.require(not flaw, flaw)

    def record(self, whole: Timed, within_node: Timed | None) -> None:
        shape, mesh = self.shape, whole.mesh
        tokens = shape.tokens / statistics.mean(whole.seconds)
        figures = {
            TOKENS: tokens,
            TRAINING: tokens * shape.flops / 1e12,
            MATMUL_SHARE: 100 * tokens * shape.flops / self._matrix_rate(),
            STEP_SPREAD: 100 * spread(whole.seconds),
        }
        if within_node:
            figures[SCALING] = 100 * tokens / self._typical_node(within_node)
        self.evidence.figures |= {name: stragglers.rounded(each) for name, each in figures.items()}
        self.evidence.facts[TRAINING_LOAD] = (
            f"{counted(shape.layers, 'layer')} of width {shape.width}, "
            f"{shape.tokens} tokens for each device, "
            f"{Layout(mesh.dp.size(), mesh.tp.size())} on {counted(self.world.nodes, 'node')}"
        )
        if self.world.rank == 0:  # the ranks keep in step, so one speaks for all
            self.evidence.steps = Steps(
                _rounded(whole.seconds),
                _rounded(within_node.seconds if within_node else ()),
                _rounded([each for each in whole.losses[_WARM_STEPS:] if math.isfinite(each)]),
            )

    def _typical_node(self, alone: Timed) -> float:
        """Its tokens per second. Against its own, the healthy node would seem to scale badly."""
        own = self.shape.tokens / statistics.mean(alone.seconds)
        typical: float = self.exchange.decide(own, stragglers.typical)
        if own < self.load_profile.slow_device * typical and not self.world.local_rank:
            text = f"this node alone trains at {own / typical:.0%} of the typical node's speed"
            self.evidence.report(Finding(text))
        return typical

    def _time(self, trainer: Trainer, steps: int) -> list[float]:
        watch = clocks.Stopwatch(self.world.device)
        for _ in range(steps):
            self.evidence.step()
            trainer.step()
            watch.lap()
        return watch.laps()

    def _matrix_rate(self) -> float:
        """In FLOP/s, while the device is still hot."""
        device, side = self.world.device, self.load_profile.side
        left, right = torch.randn(2, side, side, dtype=torch.bfloat16, device=device)
        verifier = DeviceVerifier(device, self.evidence, self.load_profile.repeats)
        return (
            2 * side**3 / verifier.best_seconds(lambda: left @ right.t(), self.load_profile.timed)
        )


def task_on(mesh: Mesh2D, shape: LlamaShape, seed: int) -> Task:
    """The ranks of TP share their batch, so it has the rows of them all."""
    shape = replace(shape, rows=shape.rows * mesh.tp.size())
    return Task(shape.model, shape.batch, wide_loss, seed)


def spread(seconds: Sequence[float]) -> float:
    """From the 10th percentile to the 90th, over the median. So one hiccup does not decide it."""
    deciles = statistics.quantiles(seconds, n=10, method="inclusive")
    return (deciles[-1] - deciles[0]) / statistics.median(seconds)


def loss_flaw(losses: Sequence[float]) -> str:
    for step, loss in enumerate(losses, 1):
        if not math.isfinite(loss):
            return f"the loss is {loss} at step {step}"
    if losses[-1] > _LOSS_FALLS_TO * losses[0]:
        return (
            f"the loss does not fall: {losses[0]:.3g}, and {losses[-1]:.3g} at step {len(losses)}"
        )
    return ""


def _rounded(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)

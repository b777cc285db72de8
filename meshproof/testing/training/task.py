"""What is trained: a model, its data and its loss, all made on the CPU from a seed."""

import contextlib
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from meshproof.core.grouping import grouped

MakeOptimizer = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]

DISTINCT_BATCHES = 8


@dataclass(frozen=True)
class Task:
    model: Callable[[], nn.Module]
    batch: Callable[[], tuple[Tensor, Tensor]]  # inputs and targets
    loss: Callable[[Tensor, Tensor], Tensor]
    seed: int
    max_norm: float | None = None  # the reference clips its gradients to this global norm
    draws: bool = False  # the model draws random numbers, so each batch seeds the generators

    def build(self, device: torch.device | str = "cpu") -> nn.Module:
        """The model, with the same weights on every rank and in the reference."""
        with seeded(self.seed, "weights"):
            return self.model().to(device)

    def data(self, step: int, batch: int) -> tuple[Tensor, Tensor]:
        if self.draws:
            torch.manual_seed(mixed_seed(self.seed, f"draws {step} {batch}"))
        with seeded(self.seed, f"data {step} {batch}"):
            return self.batch()


@dataclass(frozen=True)
class DataSplit:
    """Ranks see different data, at a cost to the reference that does not grow with the world.

    Rank r takes batch r mod 8 and weighs its loss in a way of its own. So the reference needs
    8 batches at most, yet a gradient that misses a rank, or has one twice, is still wrong.
    """

    size: int
    rank: int

    @property
    def batch(self) -> int:
        return self.rank % DISTINCT_BATCHES

    @property
    def weight(self) -> float:
        return _weight(self.rank)

    def ranks_by_batch(self) -> list[range]:
        distinct = range(min(self.size, DISTINCT_BATCHES))
        return [range(batch, self.size, DISTINCT_BATCHES) for batch in distinct]

    def batch_weights(self) -> list[float]:
        """Each batch's part in the average over all ranks."""
        return [sum(map(_weight, ranks)) / self.size for ranks in self.ranks_by_batch()]


def _weight(rank: int) -> float:
    # Steps of the golden ratio never repeat, and stay far apart.
    return 0.5 + (rank + 1) * 0.6180339887498949 % 1


_thread = threading.local()


@contextlib.contextmanager
def as_reference() -> Iterator[None]:
    """Around all the work of a reference, which is on the CPU and so stays in this thread."""
    before, _thread.in_reference = in_reference(), True
    try:
        yield
    finally:
        _thread.in_reference = before


def in_reference() -> bool:
    return getattr(_thread, "in_reference", False)


# Adam's eps is large on purpose. At the default it turns the rounding noise of a tiny gradient
# into a full step, and moves a wide model so far that attention's gradients lose their digits.


def sgd(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return _made(torch.optim.SGD, parameters, lr=0.05, momentum=0.5)


def adam(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return _made(torch.optim.Adam, parameters, lr=0.002, eps=0.01)


def adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return _made(torch.optim.AdamW, parameters, lr=0.002, eps=0.01, weight_decay=0.5)


def _made(
    kind: Callable[..., torch.optim.Optimizer],
    parameters: Iterable[nn.Parameter],
    **settings: float,
) -> torch.optim.Optimizer:
    """With `foreach`, as accelerators do by default, unless DTensors and plain ones are mixed."""
    every = list(parameters)  # or groups of them, as `by_block` gives
    return kind(every, foreach=len(set(map(type, every))) == 1, **settings)


def by_block(model: nn.Module) -> list[Any]:
    """A model's parameters, in a group for each block if all are DTensors.

    DTensor works out the shardings of each new list that `foreach` gives it, element by element.
    Blocks are alike, so their lists are new only once.
    """
    named = dict(model.named_parameters())
    if not all(isinstance(each, DTensor) for each in named.values()):
        return list(named.values())
    blocks = grouped(
        (name.split(".")[1] if name.startswith("blocks.") else "", each)
        for name, each in named.items()
    )
    return [{"params": each} for each in blocks.values()]


def mixed_seed(seed: int, purpose: str) -> int:
    return zlib.crc32(f"{seed} {purpose}".encode())


@contextlib.contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seed the CPU's generator alone, and give it back as it was."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(mixed_seed(seed, purpose))
    try:
        yield
    finally:
        torch.default_generator.set_state(state)

"""What a user asks to have checked."""

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.optim import Optimizer

from meshproof.testing.training.comparison import tolerance_of
from meshproof.testing.training.task import mixed_seed, seeded, sgd


@dataclass(frozen=True)
class Slice:
    """Says that a plain tensor is this rank's piece of the whole, along `dim`.

    `parts` is 3 for a fused QKV whose query, key and value are each cut. `mesh` holds the ranks
    among which it is cut, by default those that share a batch.
    """

    dim: int
    parts: int = 1
    mesh: DeviceMesh | None = None


def own_loss(output: Any, batch: Any) -> Tensor:
    """The model's `loss`, or its whole output if that is one number."""
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise TypeError("the model's output holds no loss: pass loss=lambda output, batch: ...")
    return loss


def plain_sgd(model: nn.Module) -> Optimizer:
    return sgd(model.parameters())


@dataclass(frozen=True)
class Recipe:
    """The arguments of `parity.check`, which docs/reference/testing-api.md describes."""

    model: Callable[[], nn.Module]
    batch: Callable[[], Any]
    parallelize: Callable[[Any], object]
    loss: Callable[[Any, Any], Tensor] = own_loss
    optimizer: Callable[[Any], Any] = plain_sgd
    count: Callable[[Any], Any] | None = None
    steps: int = 3
    precision: torch.dtype = torch.float32
    tolerance: float | None = None
    clip: float | Callable[[Any], object] | None = None
    accumulate: int = 1
    slices: Mapping[str, int | Slice] | None = None

    def __post_init__(self) -> None:
        functions = {
            "model": "lambda: MyModel(config)",
            "batch": "lambda: torch.randn(4, 8)",
            "parallelize": "lambda model: my_plan(model, mesh)",
            "loss": "lambda output, batch: output.loss",
            "optimizer": "lambda model: torch.optim.AdamW(model.parameters())",
        }
        if self.count is not None:
            functions["count"] = "lambda batch: (batch['labels'] != -100).sum()"
        for name, example in functions.items():
            given = getattr(self, name)
            mistaken = {"model": nn.Module, "optimizer": type}.get(name, ())
            if not callable(given) or isinstance(given, mistaken):
                raise TypeError(f"{name} takes a function, as in {name}={example}")
        for name in ("steps", "accumulate"):
            if not isinstance(given := getattr(self, name), int) or given < 1:
                raise ValueError(f"{name} takes a whole number from 1 up, not {given!r}")
        if self.tolerance is None:
            self.tolerance_for(self.precision)
        if self.tolerance is not None and not _within(self.tolerance, 1.0):
            raise ValueError(
                f"tolerance takes a relative error above 0 and under 1, not {self.tolerance!r}"
            )
        if not (self.clip is None or callable(self.clip) or _within(self.clip, math.inf)):
            raise ValueError(f"clip takes a norm above 0 or a function, not {self.clip!r}")

    def tolerance_for(self, precision: torch.dtype) -> float:
        return self.tolerance or tolerance_of(precision, ": set tolerance= as well")

    def build(self, seed: int) -> nn.Module:
        with _all_seeded(seed, "weights"):
            model = self.model()
        if not isinstance(model, nn.Module):
            raise TypeError(f"model() must return an nn.Module, not a {type(model).__name__}")
        return model

    def data(self, seed: int, step: int, microbatch: int, batch: int) -> Any:
        with _all_seeded(seed, f"data {step} {microbatch} {batch}"):
            return self.batch()

    def optimizers(self, model: nn.Module) -> list[Any]:
        """Whatever has a `step`, so schedulers too."""
        made = self.optimizer(model)
        every = list(made.values()) if isinstance(made, Mapping) else made
        every = list(every) if isinstance(every, tuple | list) else [every]
        if not every or not all(hasattr(each, "step") for each in every):
            raise TypeError(f"optimizer() must return an optimizer or a list of them, not {made!r}")
        return every


def step_first(optimizer: Any, on_gradients: Callable[[], None]) -> None:
    """Calls `on_gradients` once, after the optimizer's own hooks, which may clip."""
    pending = [on_gradients]

    def once(*_: object) -> None:
        if pending:
            pending.pop()()

    if isinstance(optimizer, Optimizer):
        with optimizer.register_step_pre_hook(once):
            optimizer.step()
    else:
        once()
        optimizer.step()


def _within(number: object, most: float) -> bool:
    return isinstance(number, int | float) and not isinstance(number, bool) and 0 < number < most


@contextlib.contextmanager
def _all_seeded(seed: int, purpose: str) -> Iterator[None]:
    """A collator may draw from Python's generator or NumPy's as well."""
    with seeded(seed, purpose), contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(mixed_seed(seed, purpose))
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(mixed_seed(seed, purpose))
        yield

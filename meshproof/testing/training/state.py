"""Holds state dicts against the reference, and loaded state against what was saved."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.optim import Optimizer

from meshproof.testing.training.parity import Training
from meshproof.testing.training.shards import Shard, shard_of

_COUNT = "step"  # the one kind of optimizer state that is not laid out as its parameter is


def state_of(training: Training) -> dict[str, Any]:
    """The sharded state of the model and the optimizer, as DCP saves and loads it."""
    model, optimizer = get_state_dict(training.model, training.optimizer)
    return {"model": model, "optimizer": optimizer}


def set_state(training: Training, state: dict[str, Any]) -> None:
    set_state_dict(
        training.model,
        training.optimizer,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
    )


@torch.no_grad()
def scramble(model: nn.Module, optimizer: Optimizer | None = None) -> None:
    """Change every value that a load must bring back."""
    tensors: list[Tensor] = list(model.parameters())
    if optimizer:
        tensors += [value for state in optimizer.state.values() for value in state.values()]
        for group in optimizer.param_groups:
            group["lr"] *= 3
    for tensor in tensors:
        shard_of(tensor).values.mul_(0.5).add_(0.25)


def compare_model_state(training: Training, what: str, state: Mapping[str, Any]) -> None:
    shards = {name: shard_of(value) for name, value in state.items()}
    training.compare_named(f"{what}, {{}}", shards, training.reference.state_dict(training.number))


def compare_optimizer_state(training: Training, what: str, state: Mapping[str, Any]) -> None:
    by_name = state.get("state", {})
    for kind, expected in training.reference.step(training.number).optimizer.items():
        shards = {name: shard_of(each[kind]) for name, each in by_name.items() if kind in each}
        training.compare_named(f"{what}, {kind} of {{}}", shards, expected)


class Snapshot:
    """This rank's shards at the time of a save. A load must bring back every bit of them."""

    def __init__(self, training: Training) -> None:
        self._number = training.number
        self._model = _copied(_parameters(training))
        self._optimizer = _copied(_optimizer_state(training))
        self._rates = _rates(training)

    def require_model(self, training: Training) -> None:
        _require_same(training, self._model, _copied(_parameters(training)))

    def require_optimizer(self, training: Training) -> None:
        _require_same(training, self._optimizer, _copied(_optimizer_state(training)))
        rates = _rates(training)
        message = f"after the load, learning rates: {rates}, where {self._rates} were saved"
        training.evidence.require(rates == self._rates, message)

    def resume(self, training: Training) -> None:
        """Require all of the state, and go on from the saved step."""
        self.require_model(training)
        self.require_optimizer(training)
        training.number = self._number


def _parameters(training: Training) -> Iterator[tuple[str, Shard]]:
    return ((f"parameter {name}", s) for name, s in training.holdings.parameters().items())


def _optimizer_state(training: Training) -> Iterator[tuple[str, Shard]]:
    state = training.optimizer.state
    for kind in training.reference.step(1).optimizer:

        def pick(parameter: nn.Parameter, kind: str = kind) -> Tensor | None:
            value: Tensor | None = state.get(parameter, {}).get(kind)
            if kind == _COUNT and value is not None:
                return value.expand(shard_of(parameter).values.shape)
            return value

        yield from ((f"{kind} of {name}", s) for name, s in training.holdings.of(pick).items())


def _rates(training: Training) -> list[float]:
    return [float(group["lr"]) for group in training.optimizer.param_groups]


def _copied(shards: Iterator[tuple[str, Shard]]) -> dict[str, Tensor]:
    return {name: shard.values.detach().to("cpu", copy=True).flatten() for name, shard in shards}


def _require_same(training: Training, saved: dict[str, Tensor], loaded: dict[str, Tensor]) -> None:
    for name, was in saved.items():
        if name not in loaded:
            problem = "missing"
        elif loaded[name].shape != was.shape or loaded[name].dtype != was.dtype:
            found = f"{loaded[name].numel()} values of {loaded[name].dtype}"
            problem = f"{found}, where {was.numel()} of {was.dtype} were saved"
        elif not loaded[name].isfinite().all():
            problem = "some values are NaN or infinite"
        else:
            changed = int((loaded[name] != was).sum())
            problem = f"{changed} of {was.numel()} values are not as saved" if changed else ""
        training.evidence.require(not problem, f"after the load, {name}: {problem}")

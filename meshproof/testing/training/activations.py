"""Holds a model's trace against the reference's, to find the first module that goes wrong.

These comparisons fail no case, since a right plan may lay out its activations in any way.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from meshproof.core.records import Phase
from meshproof.testing.training.comparison import error_of, nearest_factor, widened
from meshproof.testing.training.shards import Chunk, Shard, is_pending_sum, shard_of
from meshproof.testing.training.trace import Call, Port, Trace

_MOST_FUSED = 3  # query, key and value
CLEARLY_RIGHT = 0.2  # of the tolerance


@dataclass
class Activation:
    phase: Phase
    port: Port
    order: int  # among the reference's events of that phase
    module: str  # whose own code computed it
    shard: Shard
    whole: Tensor
    error: float
    partial: bool = False  # the sum over the ranks is right

    @property
    def name(self) -> str:
        side = "output" if self.port.is_output else "input"
        tensor = f"{side} of {self.port.call.module or 'the model'}"
        if self.phase is Phase.BACKWARD:
            tensor = f"gradient of the {tensor}"
        if self.module == self.port.call.module:
            return tensor
        return f"{tensor}, as computed in {self.module or 'the model'}"


def compare_traces(found: Trace, expected: Trace) -> list[Activation]:
    """Those that both have, in the order of execution."""
    forward = list(_forward(found, expected))
    layouts = {each.port: each.shard for each in forward}
    return [*forward, *_backward(found, expected, layouts)]


def lasting(every: list[Activation], trace: Trace, tolerance: float) -> list[Activation]:
    """Without the differences that come right again: other layouts, and sums still to be taken."""
    right = [each for each in every if each.error <= CLEARLY_RIGHT * tolerance]
    ends = {
        (each.phase, each.port.call)
        for each in right
        if each.port.is_output == (each.phase is Phase.FORWARD)
    }

    def comes_right(index: int, wrong: Activation) -> bool:
        if any((wrong.phase, call) in ends for call in trace.enclosing(wrong.port.call)):
            return True
        alike = (
            each
            for each in every[index + 1 :]
            if (each.phase, each.shard.values.shape) == (wrong.phase, wrong.shard.values.shape)
        )
        summed = next((each for each in alike if not each.partial), None) if wrong.partial else None
        return summed is not None and summed.error <= tolerance

    return [
        each
        for index, each in enumerate(every)
        if each.error <= tolerance or not comes_right(index, each)
    ]


def nearest_slice(values: Tensor, whole: Tensor) -> Shard | None:
    """A plain tensor does not say where it lies. This takes the even slice that it is most like."""
    if values.numel() == whole.numel() and values.ndim != whole.ndim:
        return Shard(values.reshape(whole.shape))
    if values.ndim != whole.ndim or not values.numel():
        return None
    choices = []
    for dim, (own, size) in enumerate(zip(values.shape, whole.shape, strict=True)):
        if size % own:
            return None
        if pieces := size // own if size > own else 0:
            fused = [parts for parts in range(1, _MOST_FUSED + 1) if own % parts == 0]
            choices.append([Chunk(dim, pieces, n, parts) for parts in fused for n in range(pieces)])
    shards = (Shard(values, cuts) for cuts in itertools.product(*choices))
    return min(shards, key=lambda shard: float((values - shard.slice_of(whole)).norm()))


def _forward(found: Trace, expected: Trace) -> Iterator[Activation]:
    for order, (port, whole) in enumerate(expected.values.items()):
        module = port.call.module
        if found.calls[module] != expected.calls[module] or not whole.numel():
            continue
        shard = _held(found, found.values.get(port))
        if shard and not shard.cuts:
            shard = nearest_slice(shard.values, whole)
        if shard and shard.values.shape == (part := shard.slice_of(whole)).shape:
            maker = module if port.is_output else _caller(expected, port.call)
            error = error_of(shard.values, part, whole)
            yield Activation(Phase.FORWARD, port, order, maker, shard, whole, error)


def _backward(found: Trace, expected: Trace, layouts: dict[Port, Shard]) -> Iterator[Activation]:
    scale = 0.0  # of the loss, which a plan may choose
    for order, ports in enumerate(expected.backward):
        for port in () if isinstance(ports, str) else reversed(ports):
            gradient = found.gradients.get(port)
            shard, whole = _held(found, gradient), expected.gradients[port]
            if not shard or port not in layouts:
                continue
            cuts = shard.cuts if isinstance(gradient, DTensor) else layouts[port].cuts
            part = Shard(shard.values, cuts).slice_of(whole)
            if part.numel() == shard.values.numel():
                values = shard.values.reshape(part.shape)
                scale = scale or _scale(values, part)
                shard = Shard(values / scale, cuts)
                assert not isinstance(ports, str)
                maker = _caller(expected, port.call) if port.is_output else _user(expected, ports)
                error = error_of(shard.values, part, whole)
                yield Activation(Phase.BACKWARD, port, order, maker, shard, whole, error)


def _held(trace: Trace, tensor: Tensor | None) -> Shard | None:
    if tensor is None or not trace.is_intact(tensor) or tensor.layout is not torch.strided:
        return None
    if is_pending_sum(tensor):
        return None  # it would take a collective, which the other ranks may not join
    shard = shard_of(tensor)
    return Shard(widened(shard.values), shard.cuts)


def _scale(values: Tensor, expected: Tensor) -> float:
    ratio = nearest_factor(values, expected)
    return ratio if 0 < ratio < math.inf else 1.0


def _caller(trace: Trace, call: Call) -> str:
    return (trace.callers[call] or call).module


def _user(trace: Trace, ports: list[Port]) -> str:
    """The innermost module that holds every use of a tensor, and so computes all its gradient."""
    chains = [list(trace.enclosing(port.call)) for port in ports if not port.is_output]
    outer = {call for chain in chains for call in chain[1:]}
    first, *others = (chain for chain in chains if chain[0] not in outer)
    return next((call.module for call in first if all(call in chain for chain in others)), "")

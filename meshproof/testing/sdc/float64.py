"""One operation's answer as the host works it out in float64, from the same inputs."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from meshproof.testing import devices
from meshproof.testing.torch_dispatch import Call

_NUDGES = 3  # one may move a single value very little by chance
_CLEARLY = 32  # times further from the answer than rounding explains
_FEWEST_EXACT = 256  # fewer values may all be rounded best by chance


def answer(call: Call, change: Callable[[Tensor], Tensor] = lambda x: x) -> list[Tensor] | None:
    """Its outputs, or None if the host cannot give them. `change` gets each input of floats."""

    def widened(argument: Any) -> Any:
        if isinstance(argument, Tensor) and argument.is_floating_point():
            return change(argument.detach().cpu().to(torch.float64, copy=True))
        if isinstance(argument, Tensor):
            return argument.to("cpu", copy=True)
        if isinstance(argument, torch.dtype) and argument.is_floating_point:
            return torch.float64
        return torch.device("cpu") if isinstance(argument, torch.device) else argument

    if call.operator.is_random:
        return None
    on_host = call.mapped(widened)
    try:
        return on_host.outputs(on_host.run())
    except Exception:  # the CPU lacks an accelerator's attention, and float8's product in float64
        return None


def errors(values: Tensor, right: Tensor) -> Tensor:
    """Each element's distance from the answer. To overflow where the answer must is no error."""
    values, rounded = values.cpu().double(), right.to(values.dtype).double()
    same = (values == rounded) & ~rounded.isfinite() | (values.isnan() & right.isnan())
    return (values - right).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def resolution(dtype: torch.dtype) -> tuple[float, float]:
    """The relative size of a rounding, and the least size that is never flushed to zero."""
    if not dtype.is_floating_point:
        return 0, 0
    shortened = dtype is torch.float32 and devices.shortens_float32()
    return torch.finfo(torch.bfloat16 if shortened else dtype).eps, torch.finfo(dtype).tiny


def rounding(right: Tensor, dtype: torch.dtype) -> float:
    """One rounding of the answer's largest value."""
    eps, tiny = resolution(dtype)
    return eps * float(right.abs().nan_to_num(0, 0).max()) + tiny


def sensitivity(call: Call, index: int, right: Tensor, dtype: torch.dtype) -> float:
    """How far the answer moves when the inputs move by a rounding. Far, where a sum cancels."""
    eps, _ = resolution(dtype)
    noise = torch.Generator().manual_seed(0)

    def nudged(x: Tensor) -> Tensor:
        return x * (1 + eps * torch.randn(x.shape, dtype=x.dtype, generator=noise))

    tries = filter(None, (answer(call, nudged) for _ in range(_NUDGES)))
    return max((float((t[index] - right).abs().nan_to_num(0, 0).max()) for t in tries), default=0)


class Doubt(IntEnum):
    """What the answer says of one result, beside another that differs."""

    NONE = 0
    LESS_EXACT = 1  # the other is rounded best in every element
    WRONG = 2  # the other is right, and no rounding explains this one


def doubt_of(own: Tensor, other: Tensor, call: Call, index: int) -> Doubt:
    """Both results are on the CPU."""
    if (
        not (answers := answer(call))
        or not own.shape == other.shape == (right := answers[index]).shape
    ):
        return Doubt.NONE
    best = right.to(own.dtype).double()
    if own.is_floating_point():
        usual = rounding(right, own.dtype) + sensitivity(call, index, right, own.dtype)
        if errors(other, right).max() <= usual and errors(own, right).max() > _CLEARLY * usual:
            return Doubt.WRONG
    is_best = [torch.equal(each.double(), best) for each in (own, other)]
    return (
        Doubt.LESS_EXACT
        if is_best == [False, True] and own.numel() >= _FEWEST_EXACT
        else Doubt.NONE
    )

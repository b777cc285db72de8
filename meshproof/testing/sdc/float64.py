"""One operation's answer as the host works it out in float64, from the same inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshproof.testing.torch_dispatch import Call

_CLEARLY = 8  # times further from the answer than rounding explains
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
    except RuntimeError:  # such as an accelerator's fused attention, which the CPU lacks
        return None


def errors(values: Tensor, right: Tensor) -> Tensor:
    """Each element's distance from the answer. To overflow where the answer must is no error."""
    values, rounded = values.cpu().double(), right.to(values.dtype).double()
    same = (values == rounded) & ~rounded.isfinite() | (values.isnan() & right.isnan())
    return (values - right).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def resolution(dtype: torch.dtype) -> tuple[float, float]:
    """The relative size of a rounding, and the least size that is never flushed to zero."""
    return (torch.finfo(dtype).eps, torch.finfo(dtype).tiny) if dtype.is_floating_point else (0, 0)


def convicts(own: Tensor, other: Tensor, right: Tensor) -> bool:
    """Whether, of two results on the CPU that differ, the answer shows `own` to be wrong."""
    if own.shape != right.shape:
        return False
    if not own.is_floating_point():
        return torch.equal(other, right) and not torch.equal(own, right)
    if not (differs := own.double() != other.double()).any():
        return False
    best = right.to(own.dtype).double()
    if own.numel() >= _FEWEST_EXACT and torch.equal(other.double(), best):
        # Most kernels are a rounding off here and there, so one that never is rounds exactly.
        return True
    mine, theirs = errors(own, right), errors(other, right)
    eps, tiny = resolution(own.dtype)
    usual = max(float(theirs.max()), eps * float(right[differs].abs().nan_to_num(0).max()), tiny)
    return float(mine[differs].max()) > _CLEARLY * usual

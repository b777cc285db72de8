"""Linear layers that multiply in float8, forward and backward, with a scale for each tensor."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from meshproof.testing.evidence import Evidence
from meshproof.testing.torch_private import float8_product
from meshproof.testing.training.comparison import compare, widened
from meshproof.testing.training.shards import Shard

# docs/reference/checks.md has the measurements. The first is mostly the inputs' own rounding, so
# each product is also held against the host's for the same rounded inputs.
TOLERANCE, _OF_A_PRODUCT = 0.3, 5e-3

_Scaled = tuple[Tensor, Tensor]  # float8 values, and the factor that gives them their size back


def compute_in_float8(model: nn.Module, evidence: Evidence) -> None:
    def forward(layer: nn.Linear, x: Tensor) -> Tensor:
        return _Linear.apply(x, layer.weight, evidence) + layer.bias  # type: ignore[no-any-return, no-untyped-call]

    for module in model.modules():
        if isinstance(module, nn.Linear):
            module.forward = functools.partial(forward, module)  # type: ignore[method-assign]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, evidence: Evidence) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.evidence = evidence
        return _product(evidence, "an output", _scaled(x), _scaled(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        by_row, by_column = (_scaled(each, torch.float8_e5m2) for each in (gradient, gradient.T))
        of_input = _product(ctx.evidence, "an input's gradient", by_row, _scaled(weight.T))
        of_weight = _product(ctx.evidence, "a weight's gradient", by_column, _scaled(x.T))
        return of_input, of_weight, None


def _scaled(tensor: Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> _Scaled:
    most = torch.finfo(dtype).max
    scale = tensor.abs().max().clamp(min=1e-12) / most
    return (tensor / scale).clamp(-most, most).contiguous().to(dtype), scale


def _product(evidence: Evidence, what: str, left: _Scaled, right: _Scaled) -> Tensor:
    """Of the left one and the transpose of the right one."""
    result = float8_product(left[0], right[0].T, torch.float32, (left[1], right[1]))
    rows, columns = (widened(values) * widened(scale) for values, scale in (left, right))
    compare(
        evidence, f"the float8 product for {what}", Shard(result), rows @ columns.T, _OF_A_PRODUCT
    )
    return result

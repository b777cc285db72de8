"""Faults of Muon, selective activation checkpointing and float8."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from meshproof.node.faults.injection import Fault, Injection, several_ranks
from meshproof.testing import torch_private

_SELECTIVE = ("recipes::test_selective_checkpointing",)


def _shards_orthogonalized(injection: Injection) -> None:
    def orthogonalize(real: Any, update: Tensor, *a: Any) -> Any:
        if not isinstance(update, DTensor):
            return real(update, *a)
        injection.triggered = True
        result = torch.empty_like(update)
        assert isinstance(result, DTensor)
        result.to_local().copy_(real(update.to_local(), *a))
        return result

    injection.wrap_site("Muon", orthogonalize)


def _policy_ignored(injection: Injection) -> None:
    def wrap(real: Any, module: torch.nn.Module, **options: Any) -> Any:
        injection.triggered = bool(options)
        return real(module)

    injection.wrap(torch_private, "checkpoint_wrapper", wrap)


def _kept_tensor_changed(injection: Injection) -> None:
    def take(real: Any, *a: Any) -> Any:
        kept = real(*a)
        injection.triggered = True
        return kept.mul_(1.01) if isinstance(kept, Tensor) else kept

    injection.wrap_site("kept activation", take)


def _gradient_scale_off(injection: Injection) -> None:
    def multiply(real: Any, left: Tensor, right: Tensor, scale: Tensor, *a: Any, **k: Any) -> Any:
        is_gradient = left.dtype is torch.float8_e5m2
        injection.triggered |= is_gradient
        return real(left, right, scale * 1.02 if is_gradient else scale, *a, **k)

    injection.wrap_site("float8 product", multiply)


FAULTS = (
    Fault(
        "muon-orthogonalizes-shards",
        "Muon takes each rank's shard for a whole matrix",
        _shards_orthogonalized,
        ("recipes::test_muon",),
        needs=several_ranks,
    ),
    Fault(
        "checkpointing-policy-ignored",
        "selective activation checkpointing keeps nothing",
        _policy_ignored,
        _SELECTIVE,
    ),
    Fault(
        "kept-activation-scaled",
        "what selective activation checkpointing kept has grown by 1% when it is used",
        _kept_tensor_changed,
        _SELECTIVE,
    ),
    Fault(
        "float8-gradient-scale-off",
        "the scale of float8 gradients is 2% too large, which is less than their rounding",
        _gradient_scale_off,
        ("recipes::test_float8",),
    ),
)

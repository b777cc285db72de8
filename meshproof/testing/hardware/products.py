"""Matrix products whose answers are known without a matrix product."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from meshproof.testing import devices, torch_private

_TERMS_LOG2 = 5  # nonzero entries in each row of an exact product's left side
_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: torch.dtype
    bits: int  # integers up to this many are exact in the inputs' products and their sums
    tolerance: float  # on a dense product's worst element, relative to the root mean square

    @property
    def result(self) -> torch.dtype:
        return torch.bfloat16 if self.name == "float8" else self.dtype

    def is_on(self, device: torch.device) -> bool:
        return devices.computes_in(device, self.dtype) and (self.name, device.type) != (
            "tf32",
            "cpu",
        )

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        if self.name == "float8":
            return torch_private.float8_product(left, right, self.result)
        with _tensor_float() if self.name == "tf32" else contextlib.nullcontext():
            return torch.matmul(left, right)


PRECISIONS = (
    Precision("float64", torch.float64, 53, 1e-12),
    Precision("float32", torch.float32, 24, 2e-4),
    Precision("tf32", torch.float32, 11, 2e-2),
    Precision("float16", torch.float16, 11, 1.5e-2),
    Precision("bfloat16", torch.bfloat16, 8, 0.1),
    Precision("float8", torch.float8_e4m3fn, 8, 0.15),
)


@contextlib.contextmanager
def _tensor_float() -> Iterator[None]:
    devices.use_tf32()
    try:
        yield
    finally:
        devices.use_full_precision()


@dataclass(frozen=True)
class Product:
    compute: Callable[[], Tensor]
    answer: Tensor  # on the CPU
    rows: Tensor | None = None  # those that the answer holds, if not all

    def sampled(self) -> Tensor:
        return self.compute()[self.rows]


def exact_product(precision: Precision, side: int, device: torch.device) -> Product:
    """Of integers so small that every partial sum is exact, in whatever order it is taken."""
    spare = precision.bits - _TERMS_LOG2
    columns = torch.rand(side, side).topk(1 << _TERMS_LOG2).indices
    weights, right = (
        _integers(spare // 4, columns.shape),
        _integers(spare - spare // 4, (side,) * 2),
    )
    left = torch.zeros_like(right).scatter_(1, columns, weights)
    answer = torch.nn.functional.embedding_bag(
        columns, right, per_sample_weights=weights, mode="sum"
    )
    return Product(_on(device, precision, left, right), answer.to(precision.result))


def dense_product(precision: Precision, side: int, device: torch.device) -> Product:
    """Of random numbers, which keep every bit of the multipliers busy."""
    left, right = (torch.randn(side, side).to(precision.dtype) for _ in range(2))
    rows, wide = torch.randperm(side)[:_SAMPLED_ROWS], right.double()
    answer = torch.stack([torch.mv(wide.t(), left[row].double()) for row in rows.tolist()])
    return Product(_on(device, precision, left, right), answer, rows)


def training_precision(device: torch.device) -> Precision:
    return next(each for each in PRECISIONS if each.dtype is devices.training_dtype(device))


def _integers(bits: int, shape: tuple[int, ...]) -> Tensor:
    return (torch.randint(1, 2**bits + 1, shape) * (2 * torch.randint(2, shape) - 1)).double()


def _on(
    device: torch.device, precision: Precision, left: Tensor, right: Tensor
) -> Callable[[], Tensor]:
    left = left.to(precision.dtype).to(device)
    right = right.t().contiguous().to(precision.dtype).to(device).t()  # as a linear layer has it
    return lambda: precision.multiply(left, right)

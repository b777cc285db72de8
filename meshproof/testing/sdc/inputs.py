"""The inputs of the vote's work. A reproducer holds this source, so it needs only torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

VALUES = ("usual", "zeros", "tiny", "huge", "denormal", "mixed", "extreme", "scaled")


@dataclass
class Inputs:
    device: str
    dtype: torch.dtype
    values: str
    rows: int
    columns: int
    transposed: bool
    leaves: list[Tensor] = field(default_factory=list, repr=False)

    def new(self, *shape: int) -> Tensor:
        """Random values that take a gradient. By default a matrix of rows by columns."""
        shape = shape or (self.rows, self.columns)
        wide = self.dtype if self.dtype is torch.float64 else torch.float32
        x = torch.randn(shape[::-1] if self.transposed else shape, dtype=wide, device=self.device)
        low, high = math.log2(torch.finfo(self.dtype).tiny), math.log2(torch.finfo(self.dtype).max)
        if self.values == "zeros":
            x = x.round()  # small integers, and zeros of both signs
        elif self.values in ("mixed", "extreme"):
            part = 4 if self.values == "mixed" else 1  # of the exponents that the type has
            x = x * torch.empty_like(x).uniform_(low / part, high / part - 3).exp2()
        elif self.values != "usual":
            scaled = 3 * len(self.leaves) % 25 - 12
            powers = {"tiny": low / 2, "huge": high / 2 - 4, "denormal": low - 2, "scaled": scaled}
            x = x * 2.0 ** powers[self.values]
        x = x.to(self.dtype)
        self.leaves.append(x.permute(*reversed(range(x.ndim))) if self.transposed else x)
        return self.leaves[-1].requires_grad_()

    def integers(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, device=self.device)

    def backward(self, result: Tensor, run: Callable[..., object] = Tensor.backward) -> None:
        for leaf in self.leaves:
            leaf.grad = None
        run(result, result if result.ndim else torch.ones_like(result), retain_graph=True)

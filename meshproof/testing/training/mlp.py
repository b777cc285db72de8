"""A stack of MLPs, and its tensor-parallel plan."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from meshproof.testing.training.task import in_reference

DROPOUT = 0.25


@dataclass(frozen=True)
class MlpShape:
    width: int
    hidden: int
    rows: int
    blocks: int = 3
    frozen: tuple[str, ...] = ()
    dropout_on: torch.device | None = None  # the device whose generator draws the masks

    def model(self) -> nn.Module:
        return Mlp(self)

    def batch(self) -> tuple[Tensor, Tensor]:
        return torch.randn(self.rows, self.width), torch.randn(self.rows, self.width)


class Dropout(nn.Module):
    """Each kind of device has a generator of its own, so the reference borrows its masks."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def forward(self, x: Tensor) -> Tensor:
        if not in_reference():
            return nn.functional.dropout(x, DROPOUT)
        kept = nn.functional.dropout(torch.ones(x.shape, device=self._device), DROPOUT).cpu() != 0
        return x * kept / (1 - DROPOUT)


class Block(nn.Module):
    def __init__(self, shape: MlpShape) -> None:
        super().__init__()
        self.up = nn.Linear(shape.width, shape.hidden)
        self.down = nn.Linear(shape.hidden, shape.width)
        self.dropout = Dropout(shape.dropout_on) if shape.dropout_on else None

    def forward(self, x: Tensor) -> Tensor:
        # GELU is smooth. ReLU's kink falls on different sides in different precisions.
        hidden = nn.functional.gelu(self.up(self.dropout(x) if self.dropout else x))
        return x + self.down(hidden)  # type: ignore[no-any-return]


class Mlp(nn.Module):
    def __init__(self, shape: MlpShape) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(shape) for _ in range(shape.blocks)))
        self.head: nn.Module = nn.Linear(shape.width, shape.width)  # TP leaves it whole
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(not name.startswith(shape.frozen))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x))  # type: ignore[no-any-return]


def split_mlp(model: nn.Module, tp: DeviceMesh, uneven: bool = False) -> None:
    """With `uneven`, hidden activations stay DTensors, which alone know their whole size."""
    for block in model.modules():
        if isinstance(block, Block):
            plan = {"up": ColwiseParallel(use_local_output=not uneven), "down": RowwiseParallel()}
            # Each rank cuts its own copy of the weights, where the default would scatter rank 0's.
            parallelize_module(block, tp, plan, src_data_rank=None)

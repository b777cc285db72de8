"""The work that every rank does alike, in pieces that each stand alone."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from meshproof.testing import devices, torch_dispatch
from meshproof.testing.hardware.products import PRECISIONS, Precision
from meshproof.testing.sdc import operations
from meshproof.testing.sdc.inputs import VALUES, Inputs
from meshproof.testing.sdc.training import training

_SWEEP = (
    *(operations.conversions, operations.arithmetic, operations.transcendentals),
    *(operations.reductions, operations.products, operations.indexing),
    *(operations.norms_and_losses, operations.attention, operations.convolutions),
    operations.updates,
)
_PRODUCTS = (operations.products, operations.attention, operations.convolutions)
_MOST_SIDE = 4096  # which fills any device, and leaves room on one of 16 GB
_MOST_SMALL = 24


@dataclass(frozen=True)
class Piece:
    function: Callable[..., Iterator[Tensor]]
    inputs: Inputs
    seed: int
    tf32: bool = False
    options: dict[str, bool] = field(default_factory=dict)

    @property
    def is_training(self) -> bool:
        return self.function is training

    def run(self, on_step: Callable[[], None]) -> None:
        """`on_step` is called as each result's backward pass ends."""
        inputs = replace(self.inputs, leaves=[])
        devices.seed(inputs.device, self.seed)
        for result in self.function(inputs, **self.options):
            if result.requires_grad:
                inputs.backward(result, torch_dispatch.backward)
            on_step()

    def __str__(self) -> str:
        """The same on every peer, so it has no device."""
        inputs = replace(self.inputs, device="")
        return f"{self.function.__name__} {inputs} {self.seed} {self.tf32} {self.options}"


class Workload:
    """`side` is that of matrices whose products fill the device."""

    def __init__(self, device: torch.device, side: int, seed: int) -> None:
        self._device, self._side, self._seed = str(device), min(side, _MOST_SIDE), seed
        self._precisions = [each for each in PRECISIONS if each.is_on(device)]
        half = devices.half_dtype(device)
        self._usual = [each for each in PRECISIONS if each.name == "float32" or each.dtype is half]

    def training(self, precision: Precision) -> list[Piece]:
        """With sequences of an aligned length, and of an odd one."""
        draw, width = self._draws("training", precision), self._side // 4
        batch = 16 if width > 256 else 4  # as `training` has it
        lengths = (self._side // batch, self._side // batch // 2 + 1 + 2 * draw.randrange(8))
        options = {"float8": True} if precision.name == "float8" else {}
        return [
            Piece(
                training,
                Inputs(self._device, precision.result, "usual", batch * length, width, False),
                draw.getrandbits(32),
                precision.name == "tf32",
                options,
            )
            for length in lengths
            if precision in self._precisions
        ]

    def sweep(self, precision: Precision) -> list[Piece]:
        """Each kind of values meets each operation. Seeds pair them with other shapes."""
        draw = self._draws("sweep", precision)
        functions = {
            "float8": (operations.narrow_products,),
            "tf32": _PRODUCTS,
            **dict.fromkeys(("float32", "bfloat16"), (*_SWEEP, operations.bookkeeping)),
            "float64": (*_SWEEP, operations.integers),
        }.get(precision.name, _SWEEP)
        return [
            Piece(function, inputs, draw.getrandbits(32), precision.name == "tf32")
            for inputs in self._varied(precision.result, draw)
            for function in functions
            if precision in self._precisions
        ]

    def sample(self) -> list[Piece]:
        """Some of both, in the precisions that training most often has."""
        kinds = ("usual", VALUES[1 + (self._seed + 4) % (len(VALUES) - 1)])
        return [
            piece
            for precision in self._usual
            for piece in (self.training(precision)[0], *self.sweep(precision))
            if piece.inputs.values in kinds
        ]

    def _varied(self, dtype: torch.dtype, draw: random.Random) -> Iterator[Inputs]:
        def odd(size: int) -> int:
            return size + 1 + 2 * draw.randrange(8)

        def small() -> int:
            return draw.randrange(2, _MOST_SMALL)

        half, quarter = self._side // 2, self._side // 4
        shapes = [
            *((2 * half, half, False), (half, quarter, True)),
            *((odd(half), odd(quarter), False), (odd(quarter), odd(half), True)),
            *((2 * half, odd(0) + 2, False), (small(), 2 * half, False)),
            *((2, draw.randrange(2, 4), False), (small(), small(), True)),
        ]
        # The usual values come first, and fill the device.
        shapes[1:] = draw.sample(shapes[1:], len(shapes) - 1)
        for values, shape in zip(VALUES, shapes, strict=True):
            yield Inputs(self._device, dtype, values, *shape)

    def _draws(self, purpose: str, precision: Precision) -> random.Random:
        return random.Random(f"{self._seed} {purpose} {precision.name}")

"""The models' sizes, which follow the mesh and the kind of device."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import pytest
import torch
from torch import nn

from meshproof.testing.training.experts import PER_RANK
from meshproof.testing.training.layouts import round_up
from meshproof.testing.training.mlp import MlpShape
from meshproof.testing.training.task import Task
from meshproof.testing.training.transformer import TransformerShape, fitted_to_tp, next_token_loss

_TINY = TransformerShape(24, 4, 6, 48, vocabulary=40, length=8, layers=3)
# Heads of 64 and rows of 128 tokens reach the fused attention and tiled GEMM kernels.
_WIDE = TransformerShape(256, 4, 64, 768, vocabulary=512, length=128, layers=3, rows=1)
_LARGE = TransformerShape(512, 8, 64, 1536, vocabulary=2048, length=128, layers=3, rows=1)

# A model grows with the mesh that must divide it. Past these, its reference would cost too much.
_MOST_EVEN_RANKS = 4096
_MOST_EVEN_WIDTH = 512
_MOST_WIDE_TP = 64
_MOST_WIDE_EP, _MOST_CP = 32, 64


class Models:
    def __init__(self, dp: int, tp: int, device: torch.device, seed: int) -> None:
        self._dp, self._tp, self._seed = dp, tp, seed
        self._wide = device.type != "cpu" and tp <= _MOST_WIDE_TP

    def mlp(self, width: int = 0, **changes: Any) -> Task:
        """By default of a width that FSDP cannot shard evenly. `changes` are to the MlpShape."""
        widths = itertools.count(257 if self._wide else 17)
        width = width or next(w for w in widths if w % self._dp or self._dp == 1)
        rows = 64 if self._wide else 6
        shape = replace(MlpShape(width, round_up(2 * width, self._tp), rows), **changes)
        return _task(shape, self._seed)

    def even_mlp(self) -> Task:
        """Every rank gets an equal shard of every parameter."""
        if self._dp > _MOST_EVEN_WIDTH:
            pytest.skip(f"a model that {self._dp} ranks shard evenly is too wide for the reference")
        width = round_up(256 if self._wide else 16, self._dp)
        return self.mlp(width, hidden=self._even(2 * width), blocks=2)

    def tiled_mlp(self) -> Task:
        """Every size is a multiple of 16, as float8's kernels need."""
        return self.mlp(256 if self._wide else 32, rows=64, blocks=2)

    def transformer(self, layers: int = 3, large: bool = False, even: bool = False) -> Task:
        """With `even`, FSDP can shard the hidden dimension, which is the largest, evenly."""
        shape = self._fitted(_LARGE if large else _WIDE if self._wide else _TINY)
        hidden = self._even(shape.hidden) if even else shape.hidden
        return _task(replace(shape, layers=layers, hidden=hidden), self._seed)

    def long_transformer(self, cp: int) -> Task:
        """One layer, whose sequences and heads so many ranks can share out."""
        return _task(
            replace(self._fitted(_WIDE if self._wide else _TINY, cp), layers=1), self._seed
        )

    def moe(self, ep: int, cp: int = 1, **changes: Any) -> Task:
        """A transformer with experts for so many ranks. `changes` are to the TransformerShape."""
        shape = _WIDE if self._wide and ep <= _MOST_WIDE_EP else _TINY
        shape = replace(shape, layers=2, experts=PER_RANK * ep, hidden=max(10, shape.width // 8))
        return _task(replace(self._fitted(shape, cp), **changes), self._seed)

    def _fitted(self, shape: TransformerShape, cp: int = 1) -> TransformerShape:
        if cp > _MOST_CP:
            pytest.skip(f"a sequence that {cp} ranks share is too long for the reference")
        # A ring halves each rank's piece, and CUDA's kernels pad all but multiples of 32 tokens.
        tp, piece = self._tp, 1 if cp == 1 else 64 if self._wide else 4
        shape = shape if tp * cp <= 8 else replace(shape, head_width=8)
        return fitted_to_tp(shape, tp, heads=tp * cp, length=cp * math.lcm(tp, piece))

    def _even(self, size: int) -> int:
        ranks = self._dp * self._tp
        if ranks > _MOST_EVEN_RANKS:
            pytest.skip(f"a model that {ranks} ranks shard evenly is too large for the reference")
        return round_up(size, ranks)


@functools.lru_cache(maxsize=64)  # equal shapes give one task, and so share a reference
def _task(shape: MlpShape | TransformerShape, seed: int) -> Task:
    if isinstance(shape, TransformerShape):
        return Task(shape.model, shape.batch, next_token_loss, seed)
    draws = shape.dropout_on is not None
    return Task(shape.model, shape.batch, nn.functional.mse_loss, seed, draws=draws)


def blocks_of(model: nn.Module) -> list[nn.Module]:
    return list(model.get_submodule("blocks").children())

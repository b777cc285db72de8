"""A decoder, and its tensor-parallel plan."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

from meshproof.testing.training.experts import PER_RANK, MixtureOfExperts
from meshproof.testing.training.layouts import round_up

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
_Shape = TypeVar("_Shape", bound="TransformerShape")


@dataclass(frozen=True)
class TransformerShape:
    width: int
    heads: int
    head_width: int
    hidden: int
    vocabulary: int
    length: int
    layers: int
    rows: int = 2
    tied: bool = True  # the head has the embedding's weights
    experts: int = 0  # in each layer, in place of its MLP

    def model(self) -> nn.Module:
        return Transformer(self)

    def batch(self) -> tuple[Tensor, Tensor]:
        tokens, targets = torch.randint(self.vocabulary, (2, self.rows, self.length))
        return tokens, targets


def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)


class Attention(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self._head_width, inner = shape.head_width, shape.heads * shape.head_width
        self.attend: Attend = causal_attention
        # No biases: the key's has a true gradient of zero, and so nothing to compare.
        self.query = nn.Linear(shape.width, inner, bias=False)
        self.key = nn.Linear(shape.width, inner, bias=False)
        self.value = nn.Linear(shape.width, inner, bias=False)
        self.out = nn.Linear(inner, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            project(x).unflatten(-1, (-1, self._head_width)).transpose(1, 2)  # this rank's heads
            for project in (self.query, self.key, self.value)
        )
        mixed = self.attend(query, key, value)
        return self.out(mixed.transpose(1, 2).flatten(2))  # type: ignore[no-any-return]


class Layer(nn.Module):
    def __init__(self, shape: TransformerShape, index: int) -> None:
        super().__init__()
        self.attention_norm = _norm(shape.width)
        self.attention = Attention(shape)
        self.mlp_norm = _norm(shape.width)
        self.moe = None
        if shape.experts:  # in every other layer, the last rank's get nothing
            idle = index % 2 * min(PER_RANK, shape.experts - 1)
            self.moe = MixtureOfExperts(shape.width, shape.hidden, shape.experts, idle)
        else:
            self.up = nn.Linear(shape.width, shape.hidden)
            self.down = nn.Linear(shape.hidden, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        normed = self.mlp_norm(x)
        change = self.moe(normed) if self.moe else self.down(nn.functional.gelu(self.up(normed)))
        return x + change  # type: ignore[no-any-return]


class Transformer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.shape, self._scale = shape, math.sqrt(shape.width) if shape.tied else 1.0
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.embedding.weight, std=0.5 / self._scale)
        self.blocks = nn.Sequential(*(Layer(shape, index) for index in range(shape.layers)))
        self.norm = _norm(shape.width)
        self.head = nn.Linear(shape.width, shape.vocabulary, bias=False)
        if shape.tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.blocks(self.embedding(tokens) * self._scale)
        return self.head(self.norm(x))  # type: ignore[no-any-return]


def _norm(width: int) -> nn.LayerNorm:
    """With weights that differ, since shards of equal values could change places unseen."""
    norm = nn.LayerNorm(width)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.uniform_(norm.bias, -0.2, 0.2)
    return norm


def next_token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def fitted_to_tp(shape: _Shape, tp: int, **multiples: int) -> _Shape:
    """With each size that the plan cuts rounded up to a multiple of `tp`, or of the one given."""
    multiples = dict.fromkeys(("heads", "hidden", "vocabulary", "length"), tp) | multiples
    sizes: dict[str, Any] = {n: round_up(getattr(shape, n), each) for n, each in multiples.items()}
    return replace(shape, **sizes)


def split_transformer(
    model: nn.Module, tp: DeviceMesh, sequence_parallel: bool = True, shard_logits: bool = False
) -> None:
    assert isinstance(model, Transformer)
    between = Shard(1) if sequence_parallel else Replicate()  # how activations lie between layers
    plan: dict[str, ParallelStyle] = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=between),
        "blocks.*.attention": PrepareModuleInput(
            input_layouts=between, desired_input_layouts=Replicate()
        ),
        "blocks.*.attention.query": ColwiseParallel(),
        "blocks.*.attention.key": ColwiseParallel(),
        "blocks.*.attention.value": ColwiseParallel(),
        "blocks.*.attention.out": RowwiseParallel(output_layouts=between),
        "head": ColwiseParallel(
            input_layouts=between,
            output_layouts=Shard(-1) if shard_logits else Replicate(),
            use_local_output=not shard_logits,
        ),
    }
    if not model.shape.experts:  # which have a plan of their own
        plan["blocks.*.up"] = ColwiseParallel(input_layouts=between)
        plan["blocks.*.down"] = RowwiseParallel(output_layouts=between)
    if sequence_parallel:
        norms = ("blocks.*.attention_norm", "blocks.*.mlp_norm", "norm")
        plan |= {name: SequenceParallel() for name in norms}
    parallelize_module(model, tp, plan)
    if model.shape.tied:
        model.head.weight = model.embedding.weight  # TP gave each a parameter of its own

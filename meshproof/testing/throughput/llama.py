"""The suite's decoder with Llama's parts: RMS norms, rotary positions, SwiGLU and no biases.

Its modules have the decoder's names, so `split_transformer` is its plan too.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshproof.testing.training.transformer import (
    Attention,
    Transformer,
    TransformerShape,
    causal_attention,
    next_token_loss,
)

_LIKELY_TOKENS = 8  # the text has so few, which gives a model something to learn at once


@dataclass(frozen=True)
class LlamaShape(TransformerShape):
    def model(self) -> nn.Module:
        return Llama(self)

    def batch(self) -> tuple[Tensor, Tensor]:
        drawn = torch.randint(_LIKELY_TOKENS, (2, self.rows, self.length))
        tokens, targets = drawn * (self.vocabulary // _LIKELY_TOKENS)
        return tokens, targets

    @property
    def tokens(self) -> int:
        return self.rows * self.length

    @property
    def layer_weights(self) -> int:
        return self.width * (4 * self.heads * self.head_width + 3 * self.hidden)

    @property
    def layer_flops(self) -> int:
        """For a token, forward and backward. Attention counts only its causal half."""
        return 6 * (self.layer_weights + self.length * self.heads * self.head_width)

    @property
    def flops(self) -> int:
        return self.layers * self.layer_flops + 6 * self.vocabulary * self.width


def _rotary_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    length, half = query.size(-2), query.size(-1) // 2
    wide = torch.promote_types(query.dtype, torch.float32)
    counts = torch.arange(max(length, half), dtype=wide, device=query.device)
    angles = counts[:length, None] * 10_000 ** (-counts[:half] / half)
    cos, sin = angles.cos().to(query.dtype), angles.sin().to(query.dtype)
    cos, sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
    query, key = (each * cos + each.roll(half, -1) * sin for each in (query, key))
    return causal_attention(query, key, value)


class LlamaLayer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self._run = shape.head_width
        self.attention_norm = _norm(shape.width)
        self.attention = Attention(shape)
        self.attention.attend = _rotary_attention
        self.mlp_norm = _norm(shape.width)
        self.up = nn.Linear(shape.width, 2 * shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        # Gates and values alternate in short runs, so that each rank of TP holds whole pairs.
        gate, value = self.up(self.mlp_norm(x)).unflatten(-1, (-1, 2, self._run)).unbind(-2)
        return x + self.down((functional.silu(gate) * value).flatten(-2))  # type: ignore[no-any-return]


class Llama(Transformer):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__(replace(shape, layers=0))
        self.blocks.extend(LlamaLayer(shape) for _ in range(shape.layers))
        self.norm = _norm(shape.width)  # type: ignore[assignment]


def _norm(width: int) -> nn.RMSNorm:
    norm = nn.RMSNorm(width, eps=1e-5)  # the default follows the precision
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    return norm


def wide_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """In float32 at least, since a sum over many tokens is beyond bfloat16."""
    return next_token_loss(logits.to(torch.promote_types(logits.dtype, torch.float32)), targets)

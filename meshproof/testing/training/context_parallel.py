"""Ways for ranks that each hold part of a sequence to compute causal attention over all of it.

Each is entered around the forward and the backward pass, and yields this rank's positions.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from meshproof.testing import devices, torch_context_parallel
from meshproof.testing.rings import pass_on
from meshproof.testing.torch_private import all_to_all
from meshproof.testing.training.transformer import Attend, Attention, causal_attention

Way = Callable[[nn.Module, DeviceMesh, int], contextlib.AbstractContextManager[Tensor]]


@contextlib.contextmanager
def ring(model: nn.Module, cp: DeviceMesh, length: int) -> Iterator[Tensor]:
    """Keys and values go round by sends and receives, and their gradients go back."""
    with _attending(model, functools.partial(_ring_attention, cp.get_group())):
        yield _balanced(cp.get_local_rank(), cp.size(), length)


@contextlib.contextmanager
def ulysses(model: nn.Module, cp: DeviceMesh, length: int) -> Iterator[Tensor]:
    """An all-to-all gives each rank some heads of the whole sequence, and a second undoes that."""
    with _attending(model, functools.partial(_ulysses_attention, cp.get_group())):
        yield torch.arange(length).chunk(cp.size())[cp.get_local_rank()]


@contextlib.contextmanager
def torch_ring(rotation: str, model: nn.Module, cp: DeviceMesh, length: int) -> Iterator[Tensor]:
    """torch's own `context_parallel`, which moves keys and values by this collective."""
    device = next(model.parameters()).device
    if not devices.has_context_parallel(device):
        pytest.skip(f"torch's context parallel has no attention kernel for {device.type}")
    positions = torch.arange(length, device=device)[None].clone()
    with torch_context_parallel.sharding(positions, cp, rotation):
        yield positions[0].cpu()


@contextlib.contextmanager
def _attending(model: nn.Module, attend: Attend) -> Iterator[None]:
    every = [module for module in model.modules() if isinstance(module, Attention)]
    for attention in every:
        attention.attend = attend
    yield
    for attention in every:
        attention.attend = causal_attention


def _balanced(rank: int, size: int, length: int) -> Tensor:
    """An early piece and a late one, so that causal attention gives all ranks the same work."""
    pieces = torch.arange(length).chunk(2 * size)
    return torch.cat([pieces[rank], pieces[-1 - rank]])


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        return pass_on(tensor, group, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return pass_on(gradient, ctx.group, -1), None


def _ring_attention(group: dist.ProcessGroup, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """A softmax that is brought up to date with each block of keys."""
    rank, size = group.rank(), group.size()
    length, held = size * query.size(2), torch.stack([key, value])
    own = _balanced(rank, size, length)[:, None]
    mixed, total = (torch.zeros((), device=query.device) for _ in range(2))
    most = torch.full_like(total, -math.inf)
    for hop in range(size):  # its own block comes first, and shows every query at least one key
        if hop:
            held = _Hop.apply(held, group)  # type: ignore[no-untyped-call]
        future = (_balanced((rank - hop) % size, size, length) > own).to(query.device)
        scores = (query @ held[0].mT).float() / math.sqrt(query.size(-1))
        scores = scores.masked_fill(future, -math.inf)
        before, most = most, most.maximum(scores.detach().amax(-1, keepdim=True))
        weights, kept = (scores - most).exp(), (before - most).exp()
        mixed = kept * mixed + weights.to(value.dtype) @ held[1]
        total = kept * total + weights.sum(-1, keepdim=True)
    return (mixed / total).to(query.dtype)


def _ulysses_attention(group: dist.ProcessGroup, *inputs: Tensor) -> Tensor:
    def exchanged(tensor: Tensor, split: int, joined: int) -> Tensor:
        pieces = torch.stack(tensor.chunk(group.size(), split))
        return torch.cat(all_to_all(pieces, None, None, group).unbind(), joined)

    heads, positions = -3, -2
    whole = exchanged(torch.stack(inputs), heads, positions)
    return exchanged(causal_attention(*whole), positions, heads)

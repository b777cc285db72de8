"""Each collective with its exact answer, and its bus bandwidth by nccl-tests' definition."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.testing import torch_private
from meshproof.testing.hardware.patterns import EXACT, Patterns
from meshproof.testing.rings import Wait, pass_on


@dataclass(frozen=True)
class Call:
    """One collective, ready to be issued."""

    issue: Callable[[], object]
    result: Tensor  # a row for each source, where it has sources
    expected: Tensor
    sources: tuple[int, ...] = ()  # ranks within the group
    allowed: float = 0.0  # error


@dataclass(frozen=True)
class Participant:
    """One rank's side of the collectives of a group."""

    group: dist.ProcessGroup
    patterns: Patterns
    row: Tensor
    repeat: int

    @property
    def size(self) -> int:
        return self.group.size()

    @property
    def own(self) -> Tensor:
        return torch.tensor([self.group.rank()])

    @property
    def everyone(self) -> Tensor:
        return torch.arange(self.size)

    def keys(self, numbers: Tensor) -> Tensor:
        """New in each repeat, so that a message that never arrives cannot pass for the last."""
        return self.patterns.keys(numbers + 7919 * self.repeat + 1)

    def sum_of_keys(self) -> Tensor:
        return self.keys(self.everyone).sum(0, keepdim=True)

    def blank(self, rows: int) -> Tensor:
        return self.row.new_full((rows, len(self.row)), math.nan)


def all_reduce_sum(p: Participant) -> Call:
    values = p.row + p.keys(p.own)
    expected = (p.row * p.size)[None].add_(p.sum_of_keys())
    return Call(lambda: dist.all_reduce(values[0], group=p.group), values, expected)


def all_reduce_average(p: Participant) -> Call:
    values = p.row + p.keys(p.own)
    expected = p.row + p.sum_of_keys() / p.size
    # NCCL multiplies each term by 1/n first, which is exact only for a power of two.
    rounding = (p.size + 2) * p.patterns.largest / EXACT if p.size & (p.size - 1) else 0.0
    return Call(
        lambda: dist.all_reduce(values[0], op=dist.ReduceOp.AVG, group=p.group),
        values,
        expected,
        allowed=rounding,
    )


def all_gather(p: Participant) -> Call:
    piece, whole = (p.row + p.keys(p.own))[0], p.blank(p.size)
    gather = torch_private.function("all-gather")
    return Call(
        lambda: gather(whole.view(-1), piece, group=p.group),
        whole,
        p.row + p.keys(p.everyone),
        tuple(range(p.size)),
    )


def reduce_scatter(p: Participant) -> Call:
    whole, piece = (p.row + (p.keys(p.everyone) + p.keys(p.own))).view(-1), p.blank(1)
    scatter = torch_private.function("reduce-scatter")
    return Call(
        lambda: scatter(piece[0], whole, group=p.group),
        piece,
        (p.row + p.keys(p.own)) * p.size + p.sum_of_keys(),
    )


def all_to_all(p: Participant) -> Call:
    sent, received = (p.row + p.keys(p.own * p.size + p.everyone)).view(-1), p.blank(p.size)
    return Call(
        lambda: dist.all_to_all_single(received.view(-1), sent, group=p.group),
        received,
        p.row + p.keys(p.everyone * p.size + p.own),
        tuple(range(p.size)),
    )


def broadcast(p: Participant) -> Call:
    root = (p.size - 1 + p.repeat) % p.size
    expected = p.row + p.keys(torch.tensor([root]))
    values = expected.clone() if p.group.rank() == root else p.blank(1)
    return Call(
        lambda: dist.broadcast(values[0], group=p.group, group_src=root), values, expected, (root,)
    )


def send_receive(p: Participant, wait: Wait | None = None) -> Call:
    """Round a ring."""
    before, sent, received = (p.group.rank() - 1) % p.size, (p.row + p.keys(p.own))[0], p.blank(1)
    expected = p.row + p.keys(torch.tensor([before]))
    return Call(lambda: pass_on(sent, p.group, 1, received[0], wait), received, expected, (before,))


@dataclass(frozen=True)
class Collective:
    name: str
    prepare: Callable[[Participant], Call]
    bus_factor: Callable[[int], float]
    in_pieces: bool = False  # a message is a piece for each rank
    adds: bool = False
    most_ranks: int = 0  # in a group, since NCCL keeps buffers for each peer


COLLECTIVES = (
    Collective("all_reduce_sum", all_reduce_sum, lambda n: 2 * (n - 1) / n, adds=True),
    Collective("all_reduce_average", all_reduce_average, lambda n: 2 * (n - 1) / n, adds=True),
    Collective("all_gather", all_gather, lambda n: (n - 1) / n, in_pieces=True),
    Collective("reduce_scatter", reduce_scatter, lambda n: (n - 1) / n, in_pieces=True, adds=True),
    Collective("all_to_all", all_to_all, lambda n: (n - 1) / n, in_pieces=True, most_ranks=256),
    Collective("broadcast", broadcast, lambda _: 1),
    Collective("send_receive", send_receive, lambda _: 1),
)

"""Ways to get at what a collective delivers, and ways to corrupt it. Any pair makes a fault."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from meshproof.node.faults.changes import changed, flip_lowest_bit, scale_largest
from meshproof.node.faults.injection import Inject, Injection, is_rank
from meshproof.testing.torch_private import finished_future
from meshproof.testing.training import context_parallel


@dataclass(frozen=True)
class Message:
    result: Tensor
    own: Tensor  # what this rank put in towards that result
    ranks: int  # how many contributed, where the sizes tell


Corruption = Callable[[Message], Tensor]  # gives what is delivered in place of the result
Deliver = Callable[[Message], None]
Tap = Callable[[Injection, Deliver], None]


def corrupting(make: Callable[[], Corruption], *taps: Tap) -> Inject:
    """`make` is called for each injection, so that a corruption's memory starts empty."""

    def inject(injection: Injection) -> None:
        corrupt = make()

        def deliver(message: Message) -> None:
            if message.result.is_floating_point() and message.result.numel():
                with torch.no_grad():
                    injection.overwrite(message.result, corrupt(message))

        for tap in taps:
            tap(injection, deliver)

    return inject


def _finished(work: dist.Work | None) -> dist.Work | None:
    if work:
        work.wait()
    return work


def all_gather(injection: Injection, deliver: Deliver) -> None:
    def tapped(real: Any, output_tensor: Tensor, input_tensor: Tensor, *a: Any, **k: Any) -> Any:
        work = _finished(real(output_tensor, input_tensor, *a, **k))
        ranks = output_tensor.numel() // max(1, input_tensor.numel())
        deliver(Message(output_tensor, output_tensor, ranks))
        return work

    def tapped_list(real: Any, pieces: list[Tensor], *a: Any, **k: Any) -> Any:
        work = _finished(real(pieces, *a, **k))
        whole = torch.stack(pieces)
        deliver(Message(whole, whole, len(pieces)))
        for piece, delivered in zip(pieces, whole, strict=True):
            piece.data.copy_(delivered)
        return work

    injection.wrap_site("all-gather", tapped)
    injection.wrap(dist, "all_gather", tapped_list)  # FSDP1's way on the CPU


def reduce_scatter(injection: Injection, deliver: Deliver) -> None:
    def tapped(real: Any, output: Tensor, input: Tensor, *a: Any, group: Any, **k: Any) -> Any:
        own = input.view(group.size(), -1)[group.rank()].clone()
        work = _finished(real(output, input, *a, group=group, **k))
        deliver(Message(output, own.view_as(output), group.size()))
        return work

    injection.wrap_site("reduce-scatter", tapped)


def _in_place(collective: str, injection: Injection, deliver: Deliver) -> None:
    def tapped(real: Any, tensor: Tensor, *a: Any, **k: Any) -> Any:
        own = tensor.clone()
        work = _finished(real(tensor, *a, **k))
        deliver(Message(tensor, own, dist.get_world_size(k.get("group"))))
        return work

    injection.wrap(dist, collective, tapped)


all_reduce = functools.partial(_in_place, "all_reduce")
broadcast = functools.partial(_in_place, "broadcast")


def ddp_all_reduce(injection: Injection, deliver: Deliver) -> None:
    """DDP reduces from C++, and only a communication hook can come between."""

    def hook(group: dist.ProcessGroup, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        own, mean = bucket.buffer().clone(), bucket.buffer().div_(group.size())
        dist.all_reduce(mean, group=group)
        deliver(Message(mean, own, group.size()))
        return finished_future(mean)

    def tapped(real: Any, model: DistributedDataParallel, *a: Any, **k: Any) -> None:
        real(model, *a, **k)
        model.register_comm_hook(model.process_group, hook)

    injection.wrap(DistributedDataParallel, "__init__", tapped)


def tp(collective: str) -> Tap:
    """DTensor's own collectives."""
    return functools.partial(_returning, f"TP {collective}")


def _returning(site: str, injection: Injection, deliver: Deliver) -> None:
    """A functional collective, which returns its result."""

    def tapped(real: Any, tensor: Tensor, *a: Any, **k: Any) -> Tensor:
        pending = real(tensor, *a, **k)
        result: Tensor = pending.wait() if hasattr(pending, "wait") else pending
        own = tensor if tensor.shape == result.shape else result
        deliver(Message(result, own, max(1, result.numel() // max(1, tensor.numel()))))
        return pending if pending.requires_grad else result  # autograd knows only the first

    injection.wrap_site(site, tapped)


def pipeline_send(injection: Injection, deliver: Deliver) -> None:
    def tapped(real: Any, operations: list[dist.P2POp], *a: Any, **k: Any) -> Any:
        for operation in operations:
            if operation.op is dist.isend:
                operation.tensor = operation.tensor.detach().clone()
                deliver(Message(operation.tensor, operation.tensor, 1))
        return real(operations, *a, **k)

    injection.wrap_site("pipeline messages", tapped)


def all_to_all(injection: Injection, deliver: Deliver) -> None:
    def tapped(real: Any, output: Tensor, *a: Any, group: Any, **k: Any) -> Any:
        work = _finished(real(output, *a, group=group, **k))
        deliver(Message(output, output, group.size()))
        return work

    injection.wrap(dist, "all_to_all_single", tapped)


def all_to_all_forward(injection: Injection, deliver: Deliver) -> None:
    """The one that autograd knows."""
    _returning("all-to-all", injection, deliver)


def all_to_all_backward(injection: Injection, deliver: Deliver) -> None:
    def on_gradient(gradient: Tensor) -> Tensor:
        gradient = gradient.clone()
        deliver(Message(gradient, gradient, 1))
        return gradient

    def tapped(real: Any, rows: Tensor, *a: Any) -> Any:
        rows.register_hook(on_gradient)
        return real(rows, *a)

    injection.wrap_site("all-to-all", tapped)


def ring_hop(direction: int) -> Tap:
    """1 is the forward pass's, and -1 the backward pass's."""

    def tap(injection: Injection, deliver: Deliver) -> None:
        def tapped(real: Any, sent: Tensor, group: dist.ProcessGroup, places: int) -> Any:
            received = real(sent, group, places)
            if places == direction:
                deliver(Message(received, sent, 1))
            return received

        injection.wrap(context_parallel, "pass_on", tapped)

    return tap


def torch_ring_hop(injection: Injection, deliver: Deliver) -> None:
    _returning("ring rotation", injection, deliver)


def point_to_point(injection: Injection, deliver: Deliver) -> None:
    def tapped(real: Any, operations: list[dist.P2POp]) -> list[dist.Work]:
        for work in real(operations):
            work.wait()
        for operation in operations:
            if operation.op is dist.irecv:
                deliver(Message(operation.tensor, operation.tensor, 1))
        return []  # gloo's can be waited for only once

    injection.wrap(dist, "batch_isend_irecv", tapped)


def summed() -> Corruption:
    return lambda message: message.result * message.ranks


def unreduced() -> Corruption:
    return lambda message: message.own


def scaled(factor: float) -> Corruption:
    return lambda message: message.result * factor


def rounded(dtype: torch.dtype) -> Corruption:
    return lambda message: message.result.to(dtype).to(message.result.dtype)


def rotated() -> Corruption:
    """Each rank's shard lands in its neighbour's place."""
    return lambda m: m.result.reshape(m.ranks, -1).roll(1, 0).reshape(m.result.shape)


def one_element(factor: float) -> Corruption:
    return lambda message: changed(message.result, scale_largest(factor))


def one_bit() -> Corruption:
    return lambda message: changed(message.result, flip_lowest_bit)


def stale() -> Corruption:
    """A message that differs only a little from an earlier one arrives as that one."""
    earlier: list[Tensor] = []

    def corrupt(message: Message) -> Tensor:
        now = message.result
        for before in earlier:
            if before.shape == now.shape and (before - now).norm() < 0.2 * now.norm():
                return before
        earlier.append(now.clone())
        return now

    return corrupt


def _only_if(holds: Callable[[Message], bool], corrupt: Corruption) -> Corruption:
    return lambda message: corrupt(message) if holds(message) else message.result


def on_rank(rank: int, corrupt: Corruption) -> Corruption:
    return _only_if(lambda _: is_rank(rank), corrupt)


def if_over(size_in_bytes: int, corrupt: Corruption) -> Corruption:
    return _only_if(lambda message: message.result.nbytes > size_in_bytes, corrupt)


def only_call(number: int, corrupt: Corruption) -> Corruption:
    calls = itertools.count(1)
    return _only_if(lambda _: next(calls) == number, corrupt)

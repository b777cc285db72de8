"""Works out what each collective should have given, from its inputs, passed through the store."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.core.text import name_ranks
from meshproof.testing import torch_dispatch
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc import float64
from meshproof.testing.torch_dispatch import Call

_REDUCE, _GATHER, _SCATTER = "an all-reduce", "an all-gather", "a reduce-scatter"
# For each operator, its kind and the argument that holds its input.
_COLLECTIVES = {
    "c10d.allreduce_": (_REDUCE, "tensors"),
    "c10d._allgather_base_": (_GATHER, "input_tensor"),
    "c10d._reduce_scatter_base_": (_SCATTER, "input_tensor"),
    "_c10d_functional.all_reduce": (_REDUCE, "input"),
    "_c10d_functional.all_gather_into_tensor": (_GATHER, "input"),
    "_c10d_functional.reduce_scatter_tensor": (_SCATTER, "input"),
}
_MOST_RANKS = 32  # each reads from every other
_MOST_BYTES = 64 << 20  # that a rank reads from one group


@dataclass(frozen=True)
class _Seen:
    kind: str
    divisor: int
    sent: Tensor
    received: Tensor


class CollectiveAudit:
    def __init__(self, exchange: StoreExchange) -> None:
        self._exchange = exchange
        self._seen: dict[tuple[int, ...], list[_Seen]] = defaultdict(list)  # by the group's ranks
        self._bytes: dict[tuple[int, ...], int] = defaultdict(int)

    def run(self, call: Call) -> Any:
        if call.operator.name not in _COLLECTIVES:
            return call.run()
        kind, argument = _COLLECTIVES[call.operator.name]
        ranks = tuple(dist.get_process_group_ranks(torch_dispatch.group_of(call)))
        reduction = "sum" if kind == _GATHER else torch_dispatch.reduction_of(call)
        sent = torch_dispatch.tensors_in(call.named(argument))[0]
        self._bytes[ranks] += sent.nbytes * len(ranks)
        fits = self._bytes[ranks] <= _MOST_BYTES and reduction in ("sum", "avg")
        if not fits or len(ranks) > _MOST_RANKS or not sent.is_floating_point():
            return call.run()
        sent = sent.detach().to("cpu", copy=True)
        result = call.run()
        torch_dispatch.finish(result)
        received = torch_dispatch.tensors_in(result)[0].detach().to("cpu", copy=True)
        self._seen[ranks].append(
            _Seen(kind, len(ranks) if reduction == "avg" else 1, sent, received)
        )
        return result

    def first_change(self) -> str:
        """Of what this rank received. Empty if all of it is right."""
        rank, exchange = dist.get_rank(), self._exchange
        for ranks, seen in self._seen.items():
            exchange.post_tensors(_key(ranks, rank), [each.sent for each in seen])
        changes = [self._change_among(ranks, seen) for ranks, seen in self._seen.items()]
        exchange.decide(None, lambda _: None)  # all have read
        for ranks in self._seen:
            exchange.forget_tensors(_key(ranks, rank))
        return next(filter(None, changes), "")

    def _change_among(self, ranks: tuple[int, ...], seen: list[_Seen]) -> str:
        sent = [self._exchange.read_tensors(_key(ranks, rank)) for rank in ranks]
        for own, *inputs in zip(seen, *sent, strict=False):
            if any(each.shape != own.sent.shape for each in inputs):
                break  # two groups of the same ranks, in an order that differs
            stacked = torch.stack([each.flatten().double() for each in inputs])
            right, allowed = stacked.flatten(), torch.zeros(())
            if own.kind != _GATHER:
                eps, tiny = float64.resolution(own.sent.dtype)
                both = torch.stack([stacked.sum(0), stacked.abs().sum(0)]) / own.divisor
                if own.kind == _SCATTER:
                    both = both.view(2, len(ranks), -1)[:, ranks.index(dist.get_rank())]
                right, allowed = both[0], len(ranks) * (eps * both[1] + tiny)
            received = own.received.flatten()
            if received.shape == right.shape and right.isfinite().all():
                wrong = int((float64.errors(received, right) > allowed).sum())
                if wrong:
                    where = f"{own.kind} among {name_ranks(ranks)}"
                    return f"{where} gave {wrong} of {len(right)} values that its inputs do not"
        return ""


def _key(ranks: tuple[int, ...], rank: int) -> str:
    return f"sent/{hash(ranks)}/{rank}"

"""Holds what a rank received against what its peer sent, by checksums passed through the store.

That covers sends, and the pieces of all-to-alls.
"""

import zlib
from collections import defaultdict
from typing import Any

import torch.distributed as dist
from torch import Tensor

from meshproof.core.text import name_ranks
from meshproof.testing import torch_dispatch
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc.digest import readable
from meshproof.testing.torch_dispatch import Call

_SEND, _RECEIVE = "c10d.send", "c10d.recv_"
_ALL_TO_ALLS = ("c10d.alltoall_base_", "_c10d_functional.all_to_all_single")
OPERATORS = (_SEND, _RECEIVE, *_ALL_TO_ALLS)

_Messages = dict[int, dict[str, list[int | None]]]  # by peer, then by group and kind, in order


class SendAudit:
    def __init__(self, exchange: StoreExchange) -> None:
        self._exchange = exchange
        self._sent: _Messages = defaultdict(lambda: defaultdict(list))
        self._received: _Messages = defaultdict(lambda: defaultdict(list))
        self._awaited: dict[int, tuple[Tensor, list[int | None], int]] = {}  # by address

    def before(self, call: Call) -> None:
        """To wait for a receive might block a send, so it is read when it is first used."""
        for tensor in filter(torch_dispatch.has_values, call.inputs()) if self._awaited else ():
            if awaited := self._awaited.pop(tensor.untyped_storage().data_ptr(), None):
                received, messages, place = awaited
                messages[place] = _checksum(received)

    def run(self, call: Call) -> Any:
        group = torch_dispatch.group_of(call)
        ranks, name = dist.get_process_group_ranks(group), group.group_name
        if call.operator.name in _ALL_TO_ALLS:
            return self._all_to_all(call, ranks, f"all-to-all {name}")
        (tensor,) = call.named("tensors")
        if call.operator.name == _SEND:
            self._sent[ranks[call.named("dst")]][name].append(_checksum(tensor))
        else:
            messages = self._received[ranks[call.named("src")]][name]
            self._awaited[tensor.untyped_storage().data_ptr()] = (tensor, messages, len(messages))
            messages.append(None)
        return call.run()

    def first_change(self) -> str:
        """Of what this rank received. Empty if all of it is right."""
        rank, exchange = dist.get_rank(), self._exchange
        exchange.post(f"sends/{rank}", self._sent)
        senders = [
            peer
            for peer, received in sorted(self._received.items())
            if _differ(received, exchange.read(f"sends/{peer}").get(str(rank), {}))
        ]
        return f"rank {rank} did not get what {name_ranks(senders)} sent" if senders else ""

    def _all_to_all(self, call: Call, ranks: list[int], name: str) -> Any:
        def note(messages: _Messages, rows: Tensor, sizes: list[int]) -> None:
            pieces = rows.detach().cpu().split(sizes or [len(rows) // len(ranks)] * len(ranks))
            for peer, piece in zip(ranks, pieces, strict=True):
                messages[peer][name].append(_checksum(piece))

        note(self._sent, call.named("input"), call.named("input_split_sizes"))
        torch_dispatch.finish(result := call.run())
        output = result if isinstance(result, Tensor) else call.named("output")
        note(self._received, output, call.named("output_split_sizes"))
        return result


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(readable(tensor.detach().cpu()))  # type: ignore[arg-type]


def _differ(received: dict[str, list[int | None]], sent: dict[str, list[int]]) -> bool:
    return any(
        got is not None and got != due
        for name, messages in received.items()
        for got, due in zip(messages, sent.get(name, ()), strict=False)
    )

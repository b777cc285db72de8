"""Holds each operation of a failed case against the host's float64 answer for the same inputs.

Rounding can be large too, as where a sum cancels. So a result that is far off only raises a
doubt, and a rank is wrong once another rank has got the same inputs right.
"""

import heapq
import itertools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from meshproof.core.records import Audit, AuditResult, Location
from meshproof.testing import torch_dispatch
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc import float64
from meshproof.testing.sdc.audit_collectives import CollectiveAudit
from meshproof.testing.torch_dispatch import Call
from meshproof.testing.training.task import in_reference
from meshproof.testing.world import World

_ROUNDINGS = 8  # an error of more raises a doubt
_BEYOND_ROUNDING = 1000  # and of so many, on two ranks alike, shows a wrong kernel
_CLEARLY = 8  # times nearer the answer, a peer's result shows this rank's to be wrong
_MOST_DOUBTS = 8
_MOST_BYTES = 64 << 20  # of a doubted operation's inputs


@dataclass(order=True)
class _Doubt:
    roundings: float
    number: int  # in the order of execution
    error: float = field(compare=False)
    call: Call = field(compare=False)
    index: int = field(compare=False)  # among its outputs
    right: Tensor = field(compare=False)
    location: Location = field(compare=False)


class Auditor(torch_dispatch.Watching):
    """Entered around the case. Then every rank asks it to `conclude`."""

    def __init__(self, world: World, evidence: Evidence, name: str) -> None:
        super().__init__(torch.compiler.disable(self._watch))
        self._world, self._evidence = world, evidence
        self._exchange = StoreExchange(world, name)
        self._collectives = CollectiveAudit(self._exchange)
        self._doubts: list[_Doubt] = []
        self._numbers, self._compared = itertools.count(), 0
        self._noise = torch.Generator().manual_seed(0)

    def _watch(self, call: Call) -> Any:
        self._evidence.step()
        if "c10d" in call.operator.name:
            return self._collectives.run(call)
        if in_reference() or not self._can_judge(call):
            return call.run()
        before = call.copied() if call.operator.written else call
        result = call.run()
        outputs = call.outputs(result)
        if any(map(self._is_under_test, outputs)) and (answers := float64.answer(before)):
            self._compared += 1
            for index, (output, right) in enumerate(zip(outputs, answers, strict=False)):
                if self._is_under_test(output) and output.shape == right.shape:
                    self._compare(before, index, output, right)
        return result

    def _can_judge(self, call: Call) -> bool:
        inputs = call.inputs()
        whole = all(map(torch_dispatch.has_values, inputs))
        return call.operator.computes and whole and any(map(self._is_under_test, inputs))

    def _is_under_test(self, tensor: Tensor) -> bool:
        """No answer can better one that is in float64 already."""
        narrow = tensor.is_floating_point() and tensor.dtype is not torch.float64
        return narrow and tensor.device == self._world.device and tensor.numel() > 0

    def _compare(self, call: Call, index: int, output: Tensor, right: Tensor) -> None:
        eps, tiny = float64.resolution(output.dtype)
        right, error = right.double(), float(float64.errors(output, right.double()).max())
        rounding = eps * float(right.abs().nan_to_num(0, 0).max()) + tiny
        if error <= _ROUNDINGS * rounding or sum(x.nbytes for x in call.inputs()) > _MOST_BYTES:
            return
        # How far the answer moves when the inputs move by a rounding.
        moved = float64.answer(call, lambda x: x * (1 + eps * self._random_like(x)))
        rounding += float((moved[index] - right).abs().nan_to_num(0, 0).max()) if moved else 0
        if error > _ROUNDINGS * rounding:
            precision = str(output.dtype).removeprefix("torch.")
            what = (call.operator.name, precision, tuple(output.shape))
            location = Location(None, torch_dispatch.phase(), None, *what)
            doubt = (error, call.copied(), index, right, location)
            self._doubts.append(_Doubt(error / rounding, next(self._numbers), *doubt))
            # The earliest, since later ones may only follow from it, and then the gravest.
            self._doubts[1:] = heapq.nlargest(_MOST_DOUBTS - 1, self._doubts[1:])

    def _random_like(self, tensor: Tensor) -> Tensor:
        return torch.randn(tensor.shape, dtype=torch.float64, generator=self._noise)

    def conclude(self) -> Audit:
        doubts = sorted(self._doubts, key=lambda each: each.number)
        found = [
            self._judged(doubt, second)
            for doubt, second in zip(doubts, self._second_results(doubts), strict=True)
        ]
        if changed := self._collectives.first_change():
            found.append(Audit(self._world.rank, AuditResult.CHANGED_IN_COLLECTIVE, changed))
        found.append(Audit(self._world.rank, AuditResult.RIGHT, operations=self._compared))
        return min(filter(None, found), key=lambda each: list(AuditResult).index(each.result))

    def _second_results(self, doubts: list[_Doubt]) -> list[Tensor]:
        """From the rank that is furthest away, and so on another node if there is one."""
        exchange, rank, size = self._exchange, self._world.rank, self._world.size
        exchange.post_tensors(f"asked/{rank}", [(d.call.packed(), d.index) for d in doubts])
        asker, results = (rank - size // 2) % size, []
        for packed, index in exchange.read_tensors(f"asked/{asker}"):
            call = Call.unpacked(packed, self._world.device)
            results.append(call.outputs(call.run())[index].cpu())
        exchange.forget_tensors(f"asked/{asker}")
        exchange.post_tensors(f"answered/{asker}", results)
        answered: list[Tensor] = exchange.read_tensors(f"answered/{rank}")
        exchange.forget_tensors(f"answered/{rank}")
        return answered

    def _judged(self, doubt: _Doubt, second: Tensor) -> Audit | None:
        rank, at = self._world.rank, doubt.location
        theirs = float(float64.errors(second, doubt.right).max())
        message = f"{at.operation} ({at.precision}) is off by {doubt.error:.1e} from float64"
        if doubt.error > _CLEARLY * theirs:
            peer = (rank + self._world.size // 2) % self._world.size
            message += f", and on rank {peer}, for the same inputs, by {theirs:.1e}"
            return Audit(rank, AuditResult.WRONG_OPERATION, message, at)
        if doubt.roundings > _BEYOND_ROUNDING:
            return Audit(rank, AuditResult.WRONG_ON_PEER_TOO, message, at)
        return None

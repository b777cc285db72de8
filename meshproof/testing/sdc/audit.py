"""Holds each operation of a failed case against the host's float64 answer for the same inputs.

Rounding can be large too, as where a sum cancels. So a result that is far off only raises a
doubt, and a rank is wrong once another rank has got the same inputs right.
"""

import heapq
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from meshproof.core.records import Audit, AuditResult, Location
from meshproof.testing import devices, torch_dispatch
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc import audit_sends, float64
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
        self._sends = audit_sends.SendAudit(self._exchange)
        self._doubts: list[_Doubt] = []
        self._numbers, self._compared = itertools.count(), 0
        self._unjudged: set[str] = set()

    def _watch(self, call: Call) -> Any:
        self._evidence.step()
        communicates = "c10d" in call.operator.name
        if communicates or call.operator.computes:
            self._sends.before(call)
        if call.operator.name in audit_sends.OPERATORS:
            return self._sends.run(call)
        if communicates:
            return self._collectives.run(call)
        if in_reference() or not self._can_judge(call):
            return call.run()
        before = call.copied() if call.operator.written else call
        result = call.run()
        outputs = call.outputs(result)
        if call.operator.is_random or not any(map(self._is_under_test, outputs)):
            return result
        if (answers := float64.answer(before)) is None:
            self._unjudged.add(call.operator.name)
        else:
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
        right = right.double()
        error, rounding = (
            float(float64.errors(output, right).max()),
            float64.rounding(right, output.dtype),
        )
        if error <= _ROUNDINGS * rounding:
            return
        if sum(each.nbytes for each in call.inputs()) > _MOST_BYTES:
            self._unjudged.add(call.operator.name)
            return
        rounding += float64.sensitivity(call, index, right, output.dtype)
        if error > _ROUNDINGS * rounding:
            precision = str(output.dtype).removeprefix("torch.")
            what = (call.operator.name, precision, tuple(output.shape))
            location = Location(None, torch_dispatch.phase(), None, *what)
            doubt = (error, call.copied(), index, right, location)
            self._doubts.append(_Doubt(error / rounding, next(self._numbers), *doubt))
            # The earliest, since later ones may only follow from it, and then the gravest.
            self._doubts[1:] = heapq.nlargest(_MOST_DOUBTS - 1, self._doubts[1:])

    def conclude(self) -> Audit:
        doubts = sorted(self._doubts, key=lambda each: each.number)
        found = [
            self._judged(doubt, second)
            for doubt, second in zip(doubts, self._second_results(doubts), strict=False)
        ]
        for changed in filter(None, (self._sends.first_change(), self._collectives.first_change())):
            found.append(Audit(self._world.rank, AuditResult.CHANGED_IN_COLLECTIVE, changed))
        found.append(Audit(self._world.rank, AuditResult.RIGHT))
        first = min(filter(None, found), key=lambda each: list(AuditResult).index(each.result))
        return replace(first, operations=self._compared, unjudged=tuple(sorted(self._unjudged)))

    def _second_results(self, doubts: list[_Doubt]) -> list[Tensor]:
        """From the rank that is furthest away, and so on another node if there is one."""
        exchange, rank, size = self._exchange, self._world.rank, self._world.size
        exchange.post_tensors(f"asked/{rank}", [(d.call.packed(), d.index) for d in doubts])
        asker, results = (rank - size // 2) % size, []
        for packed, index in exchange.read_tensors(f"asked/{asker}"):
            call = Call.unpacked(packed, self._world.device)
            results.append(call.outputs(call.run())[index].cpu())
        exchange.forget_tensors(f"asked/{asker}")
        model = devices.model(self._world.device)
        exchange.post_tensors(f"answered/{asker}", (model, results))
        their_model, answered = exchange.read_tensors(f"answered/{rank}")
        exchange.forget_tensors(f"answered/{rank}")
        if their_model != model:  # it may round in other ways
            self._unjudged.update(each.call.operator.name for each in doubts)
        return answered if their_model == model else []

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

"""Like devices run the same work, and must give the same bits.

Ranks meet in torchrun's store. While all agree, each sends one digest and reads one short answer.
Each dispute is about the first output that differs. Its losers leave, and the rest vote again.
"""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import pytest
from torch import Tensor

from meshproof.core.text import counted, name_ranks, some_of
from meshproof.core.votes import Ballot, Standing
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc import ruling
from meshproof.testing.sdc.examination import Examination
from meshproof.testing.sdc.float64 import Doubt
from meshproof.testing.sdc.peers import likeness
from meshproof.testing.sdc.ruling import Testimony
from meshproof.testing.sdc.trace import Trace, Tracer
from meshproof.testing.sdc.work import Piece
from meshproof.testing.world import World

_MOST_COMPARED = 16  # ranks that read a peer's whole output, in one dispute
_ROOM_ON_CPUS = 256 << 20
_IDENTITY = ("device_name", "serial", "device_uuid", "pci_address", "driver", "torch")

Place = tuple[int, int]  # a piece, and a position among its outputs


class Vote:
    def __init__(
        self, world: World, evidence: Evidence, exchange: StoreExchange, facts: Mapping[str, str]
    ) -> None:
        self._world, self._evidence, self._exchange = world, evidence, exchange
        self._facts = {name: facts[name] for name in _IDENTITY if name in facts}
        self._standing, self._reproducer = Standing.AGREED, ""
        self._disputes = itertools.count()

    def hold(self, work: Sequence[Piece], before_each: Callable[[], None] = lambda: None) -> None:
        self._work, self._before_each = work, before_each
        self._run(set())
        key = _hash((likeness(self._world.device), list(map(str, work))))
        sizes, dispute = self._poll(key)
        while dispute:
            self._settle(dispute[1] if dispute[0] == key and self._is_voting else None)
            _, dispute = self._poll(key)
        if not work:  # only now, since the ranks that have some have counted on this one
            pytest.skip("this device does not compute in that precision")
        if sizes[key] == 1:
            self._hold_against_itself()
        errors = [each.error for each in self._traces if each.error]
        if errors and self._is_voting:
            raise errors[0]
        self._report(key)

    @property
    def _is_voting(self) -> bool:
        return self._standing in (Standing.AGREED, Standing.ALONE)

    def _run(self, left_out: set[str]) -> None:
        self._traces: list[Trace] = []
        device = self._world.device
        sharers = self._world.size if self._world.shares_device else 1
        room = _ROOM_ON_CPUS if device.type == "cpu" else devices.free_bytes(device) // sharers // 3
        # A skip keeps this frame alive, and with it the room that the next case could use.
        self._tracer = Tracer(device, room if self._work else 0, self._before_each)
        self._tracer.left_out |= left_out
        for piece in self._work:
            self._traces.append(self._tracer.run(piece))
            self._evidence.step()
        if self._tracer.left_out != left_out:  # so that all of its calls are treated alike
            self._run(self._tracer.left_out)

    def _digests(self) -> list[list[int]]:
        return [trace.digests for trace in self._traces]

    def _poll(self, key: str) -> tuple[dict[str, int], tuple[str, int] | None]:
        """The size of each peer group, and one that is split, with a rank of its largest side."""
        self._evidence.step()
        sizes, dispute = self._exchange.decide(
            (key, _hash(self._digests())) if self._is_voting else None, _count
        )
        return sizes, dispute

    def _settle(self, leader: int | None) -> None:
        """Every rank takes each step. `leader` is None for those that have no part in it."""
        exchange, rank, topic = self._exchange, self._world.rank, f"dispute{next(self._disputes)}"
        number, position = self._first_disputed(leader, topic)
        examination = testimony = None
        if leader is not None:
            piece, trace = self._work[number], self._traces[number]
            examination = Examination(self._tracer, piece, trace, position)
            testimony = astuple(examination.testimony(rank))
        if (sides := exchange.decide(testimony, _sides)) is None:
            if examination:
                self._run({*self._tracer.left_out, str(examination.location.operation)})
            return
        if not examination:
            exchange.decide(None, _losers)
            return

        leaders = dict(sides["leaders"])  # the first ranks of the two largest sides, with digests
        facing = next(each for each, digest in leaders.items() if digest != examination.digest)
        if rank in leaders:
            exchange.post_tensors(f"{topic}/{rank}", examination.values)
        other = exchange.read_tensors(f"{topic}/{facing}") if rank in sides["compared"] else None
        losers = exchange.decide((testimony, examination.doubt_beside(other)), _losers)
        if rank in leaders:
            exchange.forget_tensors(f"{topic}/{rank}")
        if str(rank) in losers:
            self._standing = Standing(losers[str(rank)])
            why = self._why(sides["size"] - len(losers), list(map(int, losers)))
            self._fail(examination, why, f"beside rank {facing}", leaders[facing], other)

    def _first_disputed(self, leader: int | None, topic: str) -> Place:
        """Only the ranks that differ from the leader read all of its digests."""
        exchange, digests, own = self._exchange, self._digests(), None
        if self._world.rank == leader:
            exchange.post(f"{topic}/all", digests)
            exchange.post(topic, _hash(digests))
        if leader is not None and exchange.read(topic) != _hash(digests):
            own = _first_difference(digests, exchange.read(f"{topic}/all"))
        number, position = exchange.decide(own, lambda places: min(filter(None, places)))
        return number, position

    def _why(self, others: int, losers: list[int]) -> str:
        if self._standing is Standing.UNDECIDED:
            return f"differs between {name_ranks(losers)}, and no majority says which is right"
        host = ", and the host's float64 answer shows it to be wrong"
        why = f"gave other bits than on {counted(others, 'like device')}"
        return why + host * (self._standing is Standing.WRONG)

    def _hold_against_itself(self) -> None:
        self._standing = Standing.ALONE
        for piece, first in zip(self._work, self._traces, strict=True):
            second = self._tracer.run(piece)
            self._evidence.step()
            if place := _first_difference([first.digests], [second.digests]):
                self._standing, position = Standing.UNSTEADY, place[1]
                pair = [
                    Examination(self._tracer, piece, each, position) for each in (first, second)
                ]
                # The one that its repeats bear out is the likelier to be right.
                odd, usual = sorted(pair, key=lambda each: each.testimony(0).steady)
                why = "gave other bits when it was run again"
                self._fail(odd, why, "beside another run", usual.digest, usual.values)
                return

    def _fail(
        self,
        examination: Examination,
        why: str,
        beside: str,
        digest: int | None,
        other: Tensor | None,
    ) -> None:
        first, *rest = examination.compared_with(digest, other)
        detail = "\n".join([f"{beside}, {first}", *rest])
        message = f"{examination.what()} {why}"
        at, times = examination.location, examination.recurrence(digest)
        self._evidence.require(False, message, detail, own=True, location=at, recurrence=times)
        self._reproducer = examination.script(digest, self._facts)

    def _report(self, key: str) -> None:
        left_out = sorted(self._tracer.left_out)
        outputs = sum(map(len, self._digests()))
        if self._is_voting:
            self._evidence.note(f"{outputs} outputs of operations were compared bit for bit")
        if left_out:
            self._evidence.caveat(
                f"not deterministic, and so not voted on: {some_of(left_out, 12)}"
            )
        digest = _hash(self._digests())
        self._evidence.ballot = Ballot(key, digest, self._standing, self._reproducer)


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _first_difference(own: list[list[int]], other: list[list[int]]) -> Place | None:
    for number, pair in enumerate(zip(own, other, strict=True)):
        for position, (mine, theirs) in enumerate(itertools.zip_longest(*pair)):
            if mine != theirs:
                return number, position
    return None


def _count(ballots: list[Any]) -> tuple[dict[str, int], tuple[str, int] | None]:
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for key, digest in filter(None, ballots):
        groups[key][digest] += 1
    sizes = {key: digests.total() for key, digests in groups.items()}
    for key, digests in groups.items():
        if len(digests) > 1:
            return sizes, (key, ballots.index([key, digests.most_common(1)[0][0]]))
    return sizes, None


def _sides(given: list[Any]) -> dict[str, Any] | None:
    """None if the operation is at fault, and no device."""
    testimonies = [Testimony(*each) for each in given if each]
    if ruling.is_nondeterministic(testimonies):
        return None
    largest, *others = ruling.sides(testimonies)
    leaders = [side[0] for side in (largest, *others)]
    digests = {each.rank: each.digest for each in testimonies}
    compared = dict.fromkeys([*leaders, *(rank for side in others for rank in side)])
    return {
        "leaders": [(rank, digests[rank]) for rank in leaders[:2]],
        "compared": list(compared)[:_MOST_COMPARED],
        "size": len(testimonies),
    }


def _losers(given: list[Any]) -> dict[int, str]:
    testimonies = [Testimony(*testimony) for testimony, _ in filter(None, given)]
    doubts = {testimony[0]: Doubt(doubt) for testimony, doubt in filter(None, given)}
    return {rank: each.value for rank, each in ruling.rule(testimonies, doubts).items()}

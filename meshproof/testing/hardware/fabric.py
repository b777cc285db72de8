"""Drives a collective through every message size, and notes what arrives wrong and how fast."""

import contextlib
from collections.abc import Iterator

import torch
import torch.distributed as dist

from meshproof.core import stragglers
from meshproof.core.measurements import BadPaths, Curve, Defect
from meshproof.core.text import name_ranks
from meshproof.testing import devices
from meshproof.testing.clocks import seconds_of
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.collectives import Call, Collective, Participant
from meshproof.testing.hardware.load import GIB, LoadProfile
from meshproof.testing.hardware.patterns import Patterns
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.hardware.verification import difference
from meshproof.testing.world import World

_WORD = 4  # bytes
_BUFFERS = 6  # of a message's size, at most, while it is checked
_MOST_QUEUED = 4 * GIB  # of timed messages, so that a slow fabric does not look like a hung one
_RAGGED = (3, 1021, 262_147)  # lengths that no chunk or vector divides


class Fabric:
    def __init__(
        self,
        world: World,
        evidence: Evidence,
        store_exchange: StoreExchange,
        load_profile: LoadProfile,
        seed: int,
        asked_bytes: int | None,
    ) -> None:
        self.world, self.evidence, self.store_exchange, self.load_profile = (
            world,
            evidence,
            store_exchange,
            load_profile,
        )
        self._seed = seed
        through_host = devices.shares_through_gloo(world.device, world.backend)
        self.device = torch.device("cpu") if through_host else world.device
        self.most_bytes = wanted = asked_bytes or load_profile.most_bytes
        if self.device.type != "cpu":
            room = 1 << (devices.free_bytes(self.device) // _BUFFERS).bit_length() - 1
            self.most_bytes = store_exchange.decide(min(wanted, room), min)
        if self.most_bytes < wanted:
            evidence.note(f"device memory holds messages of only {self.most_bytes} bytes")

    @contextlib.contextmanager
    def group(self, within_node: bool, most_ranks: int = 0) -> Iterator[dist.ProcessGroup]:
        """This rank's node, or the world, cut into even blocks of nodes if it is too large."""
        world, per_node = self.world, self.world.ranks_per_node
        most_nodes = max(3, most_ranks // per_node) if most_ranks else world.nodes
        blocks = world.nodes if within_node else -(-world.nodes // most_nodes)
        if blocks == 1:
            assert dist.group.WORLD
            yield dist.group.WORLD
            return
        own = world.node * blocks // world.nodes
        ranks = [r for r in range(world.size) if r // per_node * blocks // world.nodes == own]
        with self.store_exchange.group(ranks) as group:
            yield group

    def patterns(self, terms: int = 1) -> Patterns:
        return Patterns(self._seed, terms, self.device)

    def sweep(self, collective: Collective, group: dist.ProcessGroup) -> Curve:
        ranks = dist.get_process_group_ranks(group)
        pieces = len(ranks) if collective.in_pieces else 1
        patterns = self.patterns(len(ranks) if collective.adds else 1)
        timed = self._lengths(pieces)
        ragged = {max(1, length // pieces) | 1 for length in _RAGGED}
        bandwidths = []
        for length in sorted({*timed, *(each for each in ragged if each < timed[-1])}):
            row, size = patterns.row(length), length * pieces * _WORD
            for repeat in range(self.load_profile.repeats):
                call = None  # its buffers make room for the next one's
                call = collective.prepare(Participant(group, patterns, row, repeat + length % 97))
                call.issue()
                self.verify(f"{size} bytes, repeat {repeat + 1}", call, ranks, direct=False)
                self.evidence.step()
            if call and length in timed:
                devices.meet(group, self.device)
                seconds = self._mean_seconds(call, size)
                bandwidths.append(size / seconds / 1e9 * collective.bus_factor(len(ranks)))
        return Curve(
            collective.name,
            ranks[-1] - ranks[0] >= self.world.ranks_per_node,
            tuple(length * pieces * _WORD for length in timed),
            tuple(map(stragglers.rounded, bandwidths)),
        )

    def _mean_seconds(self, call: Call, size: int) -> float:
        timed, at_once, total = self.load_profile.timed, max(1, _MOST_QUEUED // size), 0.0
        for done in range(0, timed, at_once):
            calls = min(at_once, timed - done)
            total += calls * seconds_of(call.issue, calls, self.device)
            self.evidence.step()
        return total / timed

    def _lengths(self, pieces: int) -> list[int]:
        size, lengths = self.most_bytes, {1}
        while length := size // _WORD // pieces:
            lengths.add(length)
            size //= self.load_profile.size_step
        return sorted(lengths)

    def verify(self, what: str, call: Call, ranks: list[int], direct: bool) -> None:
        """`ranks` are the group's."""
        found = difference(call.result, call.expected, call.allowed)
        senders: tuple[int, ...] = ()
        if found:
            rows = (call.result != call.expected).any(1).tolist()
            senders = tuple(ranks[s] for s, bad in zip(call.sources, rows, strict=False) if bad)
            self.evidence.paths.append(BadPaths(Defect.WRONG, senders, direct))
        source = f" from {name_ranks(senders)}" if senders else ""
        self.evidence.require(not found, f"{what}{source}: {found}")

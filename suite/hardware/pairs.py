"""The pair sweep: each rank with its own node's others, and along its rail with every node.

Each pair has a group of its own. NCCL's PXN sends through another GPU of the same group and node,
so in such a group it is off, and a rank's figure is that of its own NIC.
"""

import re
import time
from collections.abc import Sequence
from typing import Any

from meshproof import speed
from meshproof.measures import PAIR, PEER, BadPaths, Defect
from meshproof.text import name_ranks, one_line
from suite import devices
from suite.hardware import rdma, schedule
from suite.hardware.answers import seconds_of
from suite.hardware.collectives import Party, send_receive
from suite.hardware.effort import MIB
from suite.hardware.fabric import Fabric
from suite.hardware.schedule import Pair, ends_of
from suite.harness.rank.outcome import lost_its_peers

_MOST_BYTES = 256 * MIB
_SAMPLES = 10
_FAILURES_IN_A_ROW = 3  # then a rank gives up, and spares its other peers a timeout each
_ATTEMPTS = 3
_WIDER = 1.25  # the first measurement only nominates
_ONE_NODE = "one node"
_SOURCE = re.compile(r"\[\S+:\d+\] ")  # the library's own file and line


class PairSweep:
    def __init__(self, fabric: Fabric, step_seconds: float) -> None:
        self._fabric, self._step_seconds = fabric, step_seconds
        self._world, self._evidence, self._board = fabric.world, fabric.evidence, fabric.board
        self._patterns = fabric.patterns()
        self._share = fabric.effort.slow_link
        self._model = devices.model(self._world.device)
        nics = sum(port.should_carry_traffic for port in rdma.ports())
        self._even_rails = fabric.device.type == "cpu" or 2 * nics >= self._world.ranks_per_node
        self._failures = 0
        self._pairs: dict[int, Pair] = {}

    def meet_every_peer(self) -> None:
        world = self._world
        first, rail = world.rank - world.local_rank, world.local_rank
        for local in schedule.partners(rail, world.ranks_per_node):
            if local is not None:
                self._meet(first + local, "sweep")
        for node in schedule.partners(world.node, world.nodes):
            if node is not None:
                self._meet(node * world.ranks_per_node + rail, "sweep")

    def find_slow_pairs(self) -> None:
        """Pairs far below their like are measured again alone, in turn with a typical one."""
        own = schedule.typical_pairs(list(self._pairs.values()))
        if self._world.nodes == 1 and self._pairs:
            # One machine's links may differ by design, but each device has some of the best.
            own = [max(self._pairs.values(), key=lambda pair: pair.bandwidth)]
        typical = self._board.decide(own, lambda every: schedule.typical_pairs(_joined(every)))
        yardsticks = {pair.like: pair for pair in _joined([typical])}
        limits = {like: _WIDER * self._share * pair.bandwidth for like, pair in yardsticks.items()}
        suspects = [pair for pair in self._pairs.values() if pair.bandwidth < limits[pair.like]]
        if self._world.nodes == 1 and len(suspects) < len(self._pairs):
            suspects = []
        slowest = sorted(suspects, key=lambda pair: pair.bandwidth)[: schedule.MOST_PER_RANK]
        chosen = self._board.decide(
            slowest, lambda every: schedule.to_measure_again(_joined(every), yardsticks)
        )
        again = slow = _joined([chosen])
        for attempt in range(_ATTEMPTS):
            if slow:
                slow = self._measure_again(slow, yardsticks, f"again{attempt}")
        self._report_slow(slow, again, suspects, yardsticks)

    def record_figures(self) -> None:
        world, per_node = self._world, self._world.ranks_per_node
        for name, across in ((PEER, False), (PAIR, True)):
            found = [p.bandwidth for peer, p in self._pairs.items() if self._across(peer) == across]
            if found:
                self._evidence.figures[name] = speed.rounded(speed.typical(found))
        if world.nodes > 1:
            rail = (self._pairs.get(peer) for peer in range(world.local_rank, world.size, per_node))
            self._evidence.links = tuple(speed.rounded(p.bandwidth) if p else 0 for p in rail)

    def _measure_again(self, slow: list[Pair], yardsticks: dict[str, Pair], topic: str) -> Any:
        """Returns the pairs that are still slow. Raises each yardstick to its best."""
        me, measured = self._world.rank, []
        turns = [*dict.fromkeys(yardsticks[pair.like] for pair in slow), *slow]
        for turn, pair in enumerate(turns):
            if me in pair[:2]:
                if turn:
                    self._board.read(f"{topic}/done{turn - 1}")
                measured += self._meet(pair.one + pair.other - me, f"{topic}-{turn}")
                self._board.post(f"{topic}/done{turn}")
        every = _joined([self._board.decide(measured, _joined)])
        best = {ends_of(p): p for p in sorted(every, key=lambda p: -p.bandwidth)}  # its slower end
        for like, pair in yardsticks.items():
            now = best.get(ends_of(pair), pair)
            yardsticks[like] = max(pair, now, key=lambda each: each.bandwidth)
        now_slow = [best.get(ends_of(pair), pair) for pair in slow]
        return [p for p in now_slow if p.bandwidth < self._share * yardsticks[p.like].bandwidth]

    def _report_slow(
        self, slow: list[Pair], again: list[Pair], suspects: list[Pair], yardsticks: dict[str, Pair]
    ) -> None:
        me = self._world.rank
        own = [pair for pair in slow if me in pair[:2]]
        peers = {pair.one + pair.other - me for pair in own}
        if len(own) == sum(me in pair[:2] for pair in again) > 1:
            peers.update(pair.other for pair in suspects)
        if own:
            self._evidence.paths.append(BadPaths(Defect.SLOW, tuple(sorted(peers))))
            message = (
                f"slow to {name_ranks(peers)}: {own[0].bandwidth:.3g} GB/s, where like pairs have "
                f"{yardsticks[own[0].like].bandwidth:.3g}, also when measured again alone"
            )
            self._evidence.require(False, message)

    def _meet(self, peer: int, topic: str) -> list[Pair]:
        """The pair at its best so far, or nothing if the peer cannot be reached."""
        given_up = self._failures >= _FAILURES_IN_A_ROW
        # Through the store first, or a peer that another's timeout delayed would seem dead.
        peer_gave_up, *kind = self._board.swap(peer, topic, [given_up, *self._kind()])
        try:
            if given_up or peer_gave_up:
                why = f"not tried, since rank {self._world.rank if given_up else peer} gave up"
            else:
                bandwidth, self._failures = self._exchange(peer, topic), 0
                before = self._pairs[peer].bandwidth if peer in self._pairs else 0
                like = self._like(peer, *kind)
                self._pairs[peer] = Pair(self._world.rank, peer, like, max(bandwidth, before))
                return [self._pairs[peer]]
        except RuntimeError as error:
            if not lost_its_peers(error):
                raise
            self._failures, why = self._failures + 1, one_line(_SOURCE.sub("", str(error)), 300)
        finally:
            self._evidence.step()
        self._evidence.paths.append(BadPaths(Defect.UNREACHABLE, (peer,)))
        both = " and ".join(map(str, sorted((self._world.rank, peer))))
        self._evidence.require(False, f"ranks {both} cannot exchange data: {why}")
        return []

    def _exchange(self, peer: int, topic: str) -> float:
        """Both ways at once. Returns GB/s in each."""
        fabric, ranks = self._fabric, sorted((self._world.rank, peer))
        largest = min(fabric.most_bytes, _MOST_BYTES)
        timed, bandwidth = min(largest, fabric.effort.timed_bytes), 0.0

        def wait(work: Any) -> None:
            devices.wait_for(work, fabric.device, time.monotonic() + self._step_seconds)

        with self._board.group(ranks, topic, self._step_seconds) as group:
            for size in sorted({1024, timed, largest}):
                party = Party(group, self._patterns, self._patterns.row(size // 4), sum(ranks))
                call = send_receive(party, wait)
                call.issue()
                fabric.verify(f"{size} bytes", call, ranks, direct=True)
                if size == timed:
                    call.issue()  # whoever verified sooner waits here, and not while it is timed
                    times = [seconds_of(call.issue, 2, fabric.device) for _ in range(_SAMPLES)]
                    bandwidth = size / min(times) / 1e9
                    fabric.verify(f"{size} bytes, under load", call, ranks, direct=True)
        return bandwidth

    def _kind(self) -> tuple[str, bool]:
        return self._model, self._even_rails

    def _like(self, peer: int, model: str, even_rails: bool) -> str:
        world = self._world
        if world.nodes == 1:
            return _ONE_NODE
        models = " and ".join(sorted({self._model, model}))
        if not self._across(peer):
            return f"{models}, between {sorted((world.local_rank, peer % world.ranks_per_node))}"
        # Where devices share a NIC, some lie farther from it than others.
        return models if even_rails or self._even_rails else f"{models}, rail {world.local_rank}"

    def _across(self, peer: int) -> bool:
        return peer // self._world.ranks_per_node != self._world.node


def _joined(lists: Sequence[Sequence[Sequence[Any]]]) -> list[Pair]:
    """Pairs come back from the store as plain lists."""
    return [Pair(*pair) for pairs in lists for pair in pairs]

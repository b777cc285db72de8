"""The pair sweep: each rank with its own node's others, and along its rail with other nodes.

Each pair has a group of its own. NCCL's PXN sends through another GPU of the same group and node,
so in such a group it is off, and a rank's metric is that of its own NIC.
"""

import re
import time
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from meshproof.core import stragglers
from meshproof.core.measurements import PAIR, PEER, BadPaths, Defect
from meshproof.core.text import one_line
from meshproof.testing import devices
from meshproof.testing.clocks import seconds_of
from meshproof.testing.errors import lost_its_peers
from meshproof.testing.hardware import schedule
from meshproof.testing.hardware.collectives import Participant, send_receive
from meshproof.testing.hardware.fabric import Fabric
from meshproof.testing.hardware.load import MIB
from meshproof.testing.hardware.schedule import Pair
from meshproof.testing.hardware.sensors import monitor_of

BY_NVLINK = "one node, by NVLink"

_MOST_BYTES = 256 * MIB
_SAMPLES = 10
_FAILURES_IN_A_ROW = 3  # then a rank gives up, and spares its other peers a timeout each
_SOURCE = re.compile(r"\[\S+:\d+\] ")  # the library's own file and line


class _Kind(NamedTuple):
    """What a rank's links can be expected to do."""

    model: str
    even_rails: bool
    nvlink_domain: str
    uuid: str


class PairSweep:
    def __init__(self, fabric: Fabric, step_seconds: float) -> None:
        self._fabric, self._step_seconds = fabric, step_seconds
        self._world, self._evidence, self._store_exchange = (
            fabric.world,
            fabric.evidence,
            fabric.store_exchange,
        )
        self._patterns = fabric.patterns()
        device, monitor = self._world.device, monitor_of(self._world)
        nics = sum(port.active for port in monitor.ports)
        even_rails = fabric.device.type == "cpu" or 2 * nics >= self._world.ranks_per_node
        domain, uuid = (monitor.facts.get(name, "") for name in ("nvlink_domain", "device_uuid"))
        self._kind = _Kind(devices.model(device), even_rails, domain, uuid)
        self._nvlink_peers = monitor.gpu.nvlink_peers() if monitor.gpu else []
        self._failures = 0
        self.pairs: dict[int, Pair] = {}

    def meet_every_peer(self) -> None:
        world = self._world
        first, rail = world.rank - world.local_rank, world.local_rank
        for local in schedule.partners(rail, world.ranks_per_node):
            if local is not None:
                self.meet(first + local, "sweep")
        for node in schedule.partners(
            world.node, world.nodes, self._fabric.load_profile.most_partners
        ):
            if node is not None:
                self.meet(node * world.ranks_per_node + rail, "sweep")

    def record_figures(self) -> None:
        world, per_node = self._world, self._world.ranks_per_node
        for name, across in ((PEER, False), (PAIR, True)):
            found = [p.bandwidth for peer, p in self.pairs.items() if self.across(peer) == across]
            if found:
                self._evidence.figures[name] = stragglers.rounded(stragglers.typical(found))
        if world.nodes > 1:
            rail = (self.pairs.get(peer) for peer in range(world.local_rank, world.size, per_node))
            self._evidence.links = tuple(stragglers.rounded(p.bandwidth) if p else 0 for p in rail)
        if (met := self._fabric.load_profile.most_partners) and met < world.nodes - 1:
            self._evidence.caveat(f"each node's links were tested with up to {met} other nodes")
            self._evidence.paths[:] = [replace(bad, nodes_met=met) for bad in self._evidence.paths]

    def meet(self, peer: int, topic: str) -> list[Pair]:
        """The pair at its best so far, or nothing if the peer cannot be reached."""
        # Through the store first, or a peer that another's timeout delayed would seem dead.
        its_failures, *kind = self._store_exchange.swap(peer, topic, [self._failures, *self._kind])
        try:
            if max(self._failures, its_failures) >= _FAILURES_IN_A_ROW:
                which = peer if its_failures > self._failures else self._world.rank
                why = f"not tried, since rank {which} gave up"
            else:
                bandwidth, self._failures = self._exchange(peer, topic), 0
                before = self.pairs[peer].bandwidth if peer in self.pairs else 0
                like = self._like(peer, _Kind(*kind))
                self.pairs[peer] = Pair(self._world.rank, peer, like, max(bandwidth, before))
                return [self.pairs[peer]]
        except RuntimeError as error:
            if not lost_its_peers(error):
                raise
            # A peer that has been failing as often explains this one.
            self._failures += not its_failures or its_failures < self._failures
            why = one_line(_SOURCE.sub("", str(error)), 300)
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
        timed, bandwidth = min(largest, fabric.load_profile.timed_bytes), 0.0

        def wait(work: Any) -> None:
            devices.wait_for(work, fabric.device, time.monotonic() + self._step_seconds)

        with self._store_exchange.group(ranks, topic, self._step_seconds) as group:
            # An error inside a batch of sends leaves NCCL unusable, so connect outside of one.
            hello = torch.zeros(2, 2, device=fabric.device)
            # Only `wait` times out in this group, and NCCL's synchronous calls never make it.
            wait(dist.all_to_all_single(hello[0], hello[1], group=group, async_op=True))
            for size in sorted({1024, timed, largest}):
                participant = Participant(
                    group, self._patterns, self._patterns.row(size // 4), sum(ranks)
                )
                call = send_receive(participant, wait)
                call.issue()
                fabric.verify(f"{size} bytes", call, ranks, direct=True)
                if size == timed:
                    call.issue()  # whoever verified sooner waits here, and not while it is timed
                    times = [seconds_of(call.issue, 2, fabric.device) for _ in range(_SAMPLES)]
                    bandwidth = size / min(times) / 1e9
                    fabric.verify(f"{size} bytes, under load", call, ranks, direct=True)
        return bandwidth

    def _like(self, peer: int, other: _Kind) -> str:
        world, own = self._world, self._kind
        if world.nodes == 1:
            return BY_NVLINK if other.uuid in self._nvlink_peers else "one node"
        models = " and ".join(sorted({own.model, other.model}))
        if not self.across(peer):
            return f"{models}, between {sorted((world.local_rank, peer % world.ranks_per_node))}"
        if own.nvlink_domain and own.nvlink_domain == other.nvlink_domain:
            return f"{models}, in one NVLink domain"
        # Where devices share a NIC, some lie farther from it than others.
        return (
            models if own.even_rails or other.even_rails else f"{models}, rail {world.local_rank}"
        )

    def across(self, peer: int) -> bool:
        return peer // self._world.ranks_per_node != self._world.node

"""A fleet on Slurm: a partition, a reservation, an allocation, or the nodes that are named."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from meshproof.analysis.fleet import previous
from meshproof.core import job_names
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.options import flag_of
from meshproof.core.records import Deferral, FleetNode, NodesDiscovered
from meshproof.core.results import Results
from meshproof.core.text import counted, in_order, some_of
from meshproof.launchers.fleet_choice import MOST_GUESSES, guess, require_count
from meshproof.launchers.interface import Capacity, Launch, Marks, NodePool, keeps_to_earlier_nodes
from meshproof.launchers.slurm import allocation, inventory, preflight, script
from meshproof.launchers.slurm.drains import Drains
from meshproof.launchers.slurm.inventory import Node
from meshproof.launchers.slurm.jobs import Queue
from meshproof.launchers.slurm.launch import SlurmLaunch, require_new_name
from meshproof.launchers.slurm.options import SlurmOptions, SlurmSettings
from meshproof.launchers.slurm.request import Request

_WITHOUT_USE = {
    "topology_key": "nodes are grouped by their switch where Slurm knows it",
    "include_cordoned": "a drained node runs no job. Reserve it, resume it, and give --reservation",
    "label": "its nodes take no labels. Give Slurm the lists of nodes in --out",
}
_UNLISTED = "Slurm does not show you its nodes, so neither their states nor their GPUs were seen"


class SlurmPool(NodePool[SlurmOptions]):
    def __init__(self, settings: SlurmSettings, run: str) -> None:
        for option, why in _WITHOUT_USE.items():
            if getattr(settings.fleet, option):
                raise UsageError(f"{flag_of(option)} has no use with --on slurm: {why}.")
        if settings.fleet.idle:  # scrontab starts the runner in a job of its own
            allocation.leave()
        self._given, self.settings = settings, settings.updated(node=(), nodes=1)
        self._request = (Request.of if settings.fleet.plan else Request.to_start)(
            self.settings, run
        )
        self._request = replace(self._request, held=allocation.current())
        script.render(self._request)  # a path that cannot be mounted is wrong usage
        self._queue, self._drains = Queue(), Drains(run)
        self._names: list[str] = []

    def discover(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        request = self._request = self._request.informed()
        if not self._given.fleet.plan:
            require_new_name(request, job_names.runs_of(request.run))
            if not self.settings.launcher.skip_preflight:
                preflight.require_access(request)
        before = [node.name for node in (earlier.nodes if earlier else ())]
        gone = previous.departed(earlier, request.known.nodes, named)
        kept = before if keeps_to_earlier_nodes(self._given) else []
        chosen = named or [name for name in kept if name not in gone]
        fleet = list(chosen or self._whole_fleet())
        require_count(self._given, len(fleet), "--partition")
        known, proven = request.known.nodes, previous.proven(earlier).difference(gone)
        sound = {n for n in proven if not known or (n in known and not known[n].is_out_of_service)}
        if self._given.fleet.idle:  # it takes no partner from outside
            proven.intersection_update(fleet)
        self._names = sorted({*fleet, *proven}, key=in_order)
        capacity, switches = self._capacity(self._testable()), inventory.switches()
        members = tuple(
            capacity.placed(
                FleetNode(name, self._kind(name), switches.get(name, ""), proven=name in sound)
            )
            for name in self._names
        )
        return NodesDiscovered(members, tuple(self._caveats(bool(chosen))), gone), capacity

    def _testable(self) -> set[str]:
        """Of the nodes in quarantine. They need a reservation, and a job can have only one."""
        request = self._request
        may = self._given.fleet.quarantine and not (request.held or request.reservation)
        return self._drains.testable() if may else set()

    def _whole_fleet(self) -> Sequence[str]:
        request = self._request
        if request.held:
            return request.held.nodes
        if not request.known.nodes:
            raise LaunchError("Slurm shows you no node. Name them with --node or --nodes-file.")
        nodes = request.candidates
        if self._needs_gpus:
            having = [node for node in request.known.nodes.values() if node.gpus]
            if not (nodes := [node for node in nodes if node.gpus]):
                others = some_of(dict.fromkeys(p for node in having for p in node.partitions))
                raise LaunchError(
                    f"no node of {', '.join(request.partitions)} has a GPU. "
                    f"Choose --partition among {others}, or add --device cpu."
                )
        if not nodes:
            raise LaunchError("no node matches. Check --partition and --reservation.")
        return [node.name for node in nodes]

    @property
    def _needs_gpus(self) -> bool:
        """A site that lists none may still have them."""
        nodes = self._request.known.nodes.values()
        return self._request.on_accelerators and any(node.gpus for node in nodes)

    def _caveats(self, chosen: bool) -> Iterator[str]:
        request = self._request
        if not request.known.nodes:
            yield _UNLISTED
        if chosen or request.held or request.reserved or request.asked_partitions:
            return
        left = request.known.nodes.keys() - set(self._names)
        if self._needs_gpus:
            left = {name for name in left if request.known.nodes[name].gpus}
        if left:
            yield f"{counted(len(left), 'node')} outside the default partition went untested"

    def _kind(self, name: str) -> str:
        """A job lies within one partition."""
        request = self._request
        if not (node := request.known.nodes.get(name)):
            return ""
        gpus = f"{node.gpus} gpu {node.model}" if node.gpus and request.on_accelerators else ""
        partition = None if request.held else request.known.partition_of([name], self._partitions)
        return " in ".join(filter(None, [gpus.strip(), partition]))

    @property
    def _partitions(self) -> list[str]:
        return self._request.asked_partitions

    def _capacity(self, on_trial: Collection[str]) -> Capacity:
        """The nodes `on_trial` are out of service only for their quarantine."""
        request, needs_gpus = self._request, self._needs_gpus
        known, reserved = request.known, set(request.reserved)
        held = set(request.held.nodes if request.held else ())
        away: dict[str, str] = {}
        deferred: dict[str, Deferral] = {}
        for name in self._names:
            node = known.nodes.get(name)
            if held:  # its job goes on while a node drains
                if name not in held:
                    away[name] = "it is not in this allocation"
            elif not node:
                if known.nodes:
                    hint = guess(name, known.nodes) if len(away) < MOST_GUESSES else ""
                    away[name] = f"Slurm has no such node{hint}"
            elif node.is_out_of_service and name not in on_trial:
                away[name] = node.condition
                if node.is_drained:
                    deferred[name] = Deferral.SET_ASIDE
            elif busy := self._why_busy(node):
                away[name], deferred[name] = busy, Deferral.BUSY
            elif reserved and name not in reserved:
                away[name] = "it is not in the reservation"
            elif node.is_reserved and not reserved and name not in on_trial:
                away[name] = f"{node.condition}; --reservation would test it"
                deferred[name] = Deferral.SET_ASIDE
            elif not (partition := known.partition_of([name], self._partitions)):
                away[name] = f"it is not in --partition, but in {', '.join(node.partitions)}"
            elif (state := known.partitions[partition].state) != "up":
                away[name] = f"its partition {partition} is {state}"
            elif needs_gpus and not node.gpus:
                away[name] = "Slurm lists no GPU on it"
        return Capacity(away, deferred=deferred)

    def _why_busy(self, node: Node) -> str:
        if node.is_planned and self._given.fleet.idle:
            return f"busy: it is kept for a job that waits ({node.state})"
        return f"busy: other jobs run on it ({node.state})" * node.is_busy

    def look_again(self) -> Capacity:
        self._request = self._request.informed()
        known = self._request.known.nodes
        up = [n for n in self._drains.admitted if n in known and not known[n].is_out_of_service]
        return self._capacity(up)

    def marks(self) -> Marks:
        return self._drains

    def launch(self, settings: SlurmSettings, run: str, nodes: Sequence[str]) -> Launch:
        if not self._drains.admitted.isdisjoint(nodes):
            settings = settings.updated(reservation=self._drains.reservation)
        request = replace(self._request, settings=settings, run=run)
        if len(self._partitions) > 1:
            partition = request.known.partition_of(nodes, self._partitions)
            request = replace(request, settings=settings.updated(partition=partition))
        return SlurmLaunch(settings, request, self._queue)

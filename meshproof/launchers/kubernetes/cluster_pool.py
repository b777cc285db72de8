"""A fleet on Kubernetes. Its nodes are listed once a round."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus

from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.labels import Label
from meshproof.analysis.fleet.quarantine import TAINT
from meshproof.analysis.rerun_placement import CORDON
from meshproof.core import job_names, open_files
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import Deferral, FleetNode, NodesDiscovered
from meshproof.core.results import Results
from meshproof.core.text import in_order
from meshproof.launchers.fleet_choice import MOST_GUESSES, guess, require_count
from meshproof.launchers.interface import Capacity, Launch, Marks, NodePool, keeps_to_earlier_nodes
from meshproof.launchers.kubernetes import (
    accelerators,
    conditions,
    findings,
    idle_priority,
    kinds,
    node_listing,
    occupancy,
    preflight,
    quotas,
    taints,
    verdict_labels,
)
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster, if_allowed
from meshproof.launchers.kubernetes.flavors import ResourceGroup
from meshproof.launchers.kubernetes.inventory import Inventory
from meshproof.launchers.kubernetes.launch import KubernetesLaunch, Shared
from meshproof.launchers.kubernetes.node_listing import NodeListing
from meshproof.launchers.kubernetes.nodes import Node, Reason
from meshproof.launchers.kubernetes.options import ClusterSettings, KubernetesOptions
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import NODES, QUOTAS, Manifest, dig

_BIND = "Bind the ClusterRole in k8s/node-{}.yaml"
_UNLISTED = "you may not list nodes, so neither their conditions nor missing devices were seen"
_CLASS_UNREAD = "you may not list priority classes, so busy nodes were tested as if they gave way"
_PODS_UNREAD = "you may not list everyone's pods, so only the scheduler told which nodes are free"
_GONE = "the cluster has no such node"
_DESCRIPTORS = 8192  # each job that runs needs two, and macOS starts a process with 256
_QUOTA_LAG = 2  # seconds for which a quota may still count the pods of the round before


class ClusterPool(NodePool[KubernetesOptions]):
    def __init__(self, settings: ClusterSettings, run: str) -> None:
        self._given, self._run = settings, run
        options, fleet = settings.launcher, settings.fleet
        tolerated = (*options.tolerate, *[CORDON] * fleet.include_cordoned)
        tolerated += (TAINT,) * fleet.quarantine
        self.settings = settings.updated(node=(), nodes=1, tolerate=tolerated)
        shown = options.image or (preflight.NO_IMAGE if fleet.plan else None)
        self._request = Request.of(self.settings.updated(image=shown), run)
        kinds.manifests(self._request)  # a patch that does not fit is wrong usage
        open_files.raise_limit(_DESCRIPTORS)
        self._cluster = Cluster(options.context, options.namespace)
        self._nodes: dict[str, Node] | None = None
        self._held: set[str] = set()  # by a cordon, or by a taint like ours
        self._kinds: dict[str, list[str]] = defaultdict(list)
        self._ours: set[str] = set()
        self._has_quota = False
        self._flavor_groups: Sequence[ResourceGroup] = ()
        self._remarks: list[str] = []
        self._on_accelerators = bool(accelerators.candidates(settings))

    def discover(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        self._list_nodes()
        self._require_rights()
        if self._given.fleet.idle:
            self._lower_priority()
        options, proven = self.settings.launcher, previous.proven(earlier)
        gone = previous.departed(earlier, self._nodes or (), named)
        if earlier and keeps_to_earlier_nodes(self._given) and not (named or options.selector):
            named = [node.name for node in earlier.nodes if node.name not in gone]
        proven.difference_update(gone)
        if self._nodes is None:
            return self._discover_unlisted(named, proven)
        nodes = list(self._nodes.values())
        self._request = node_listing.with_flavors(self._cluster, self._request)
        listing = node_listing.fitted(self._request, nodes)
        chosen = {node.name: node for node in listing.nodes or ()}
        possible, by_claim = accelerators.candidates(self.settings), listing.request.by_claim
        stock = Inventory(nodes, possible, list(options.resources), by_claim)
        self._flavor_groups = listing.flavor_groups
        wanted = stock.should_have_accelerators
        named = named or [name for name in chosen if options.selector or wanted(chosen[name])]
        self._require_count(named)
        if self._given.fleet.idle:  # it takes no partner from outside
            proven.intersection_update(named)
        sound = {n.name for n in nodes if n.name in proven and n.ready and not stock.defect(n)}
        names = sorted({*named, *(proven - sound), *(proven & chosen.keys())}, key=in_order)
        strangers = self._strangers(names, chosen)
        members = [
            replace(
                self._member(chosen[name], stock) if name in chosen else strangers[name],
                proven=name in sound,
            )
            for name in names
        ]
        self._ours = chosen.keys() & names
        for member in members:
            if not (member.obstacle or member.defect):
                self._kinds[member.kind].append(member.name)
        capacity = self._capacity()
        told = tuple(self._with_sickness(capacity.placed(member)) for member in members)
        return NodesDiscovered(told, self._caveats(names), gone), capacity

    def _lower_priority(self) -> None:
        name, caveat = idle_priority.choose(self._cluster, self._request)
        self._remarks += filter(None, [caveat])
        self.settings = self.settings.updated(priority_class=name)
        of_request = self._request.settings.updated(priority_class=name)
        self._request = replace(self._request, settings=of_request)

    def _sickness(self, name: str) -> str:
        node = (self._nodes or {}).get(name)
        sick = self._on_accelerators and node and node.sickness
        return f"the cluster reported {sick}" if sick else ""

    def _with_sickness(self, member: FleetNode) -> FleetNode:
        """A monitor often cordons the node too, and the cordon alone would not say why."""
        if member.obstacle and (sickness := self._sickness(member.name)):
            return replace(member, obstacle=f"{sickness}; {member.obstacle}")
        return member

    def _caveats(self, names: Sequence[str]) -> tuple[str, ...]:
        """The conditions that keep no node from qualifying."""
        by_node = {
            node.name: [c for c in node.complaints if not (c.sick and self._on_accelerators)]
            for node in self._listed(names) or ()
        }
        reported = (f"the cluster reported {line}" for line in conditions.summary(by_node))
        return tuple(dict.fromkeys([*reported, *self._remarks]))

    def _member(self, node: Node, stock: Inventory) -> FleetNode:
        domain = node.labels.get(self.settings.fleet.topology_key or "", "")
        # Kueue gives a job one flavor.
        held = [name for group in self._flavor_groups for name in group.holding(node)]
        kind = ", ".join(filter(None, [stock.kind(node), *(f"flavor {name}" for name in held)]))
        member = FleetNode(node.name, kind, domain)
        cordoned = node.cordoned and not self._given.fleet.include_cordoned
        set_aside = Deferral.SET_ASIDE if cordoned else None
        if not node.ready:
            return replace(member, obstacle="not ready", deferred=set_aside)
        if cordoned:
            hint = "" if self._sickness(node.name) else "; --include-cordoned would test it"
            return replace(member, obstacle=f"cordoned{hint}", deferred=set_aside)
        if self._given.fleet.quarantine and node.name in self._held and not node.cordoned:
            why = f"tainted {taints.KEY} by someone else"
            return replace(member, obstacle=why, deferred=Deferral.SET_ASIDE)
        return replace(member, defect=stock.defect(node))

    def _strangers(self, names: Sequence[str], chosen: Collection[str]) -> dict[str, FleetNode]:
        known, found = self._nodes or {}, dict[str, str]()
        for name in (name for name in names if name not in chosen):
            if name in known:
                found[name] = "it does not match --selector or the pod's own placement"
                continue
            found[name] = _GONE + (guess(name, known) if len(found) < MOST_GUESSES else "")
        return {name: FleetNode(name, obstacle=why) for name, why in found.items()}

    def _discover_unlisted(
        self, named: Sequence[str], proven: set[str]
    ) -> tuple[NodesDiscovered, Capacity]:
        if not named or self.settings.fleet.topology_key:
            other = "leave out --topology-key" if named else "name them with --node or --nodes-file"
            raise LaunchError(f"you may not list nodes. {_BIND.format('reader')}, or {other}.")
        self._require_count(named)
        if self._given.fleet.idle:
            proven.intersection_update(named)
        self._kinds[""] = names = sorted({*named, *proven}, key=in_order)
        self._ours = set(names)
        members = tuple(FleetNode(name, proven=name in proven) for name in names)
        return NodesDiscovered(members, (_UNLISTED,)), self._capacity()

    def _require_count(self, names: Sequence[str]) -> None:
        given, key = self._given, self.settings.fleet.topology_key
        if not names:
            sought = accelerators.sought(given)
            if given.launcher.selector or not sought:
                raise LaunchError("no node matches. Check --selector and --context.")
            if dig(self._request.patch, "spec", "resourceClaims"):
                raise LaunchError(
                    "no node is labelled as having GPUs. Choose them with --selector."
                )
            raise LaunchError(f"no node offers {sought}. {findings.IF_NONE_OFFERS}")
        require_count(given, len(names), "--selector")
        if key and not any(key in node.labels for node in (self._nodes or {}).values()):
            raise UsageError(f"--topology-key {key}: no node has that label.")

    def _require_rights(self) -> None:
        if self._given.fleet.plan:
            return
        if not self.settings.launcher.skip_preflight:
            preflight.require(
                preflight.OF_ACCESS, self._cluster, node_listing.fitted(self._request, None)
            )
        if self._given.fleet.label and not preflight.may(self._cluster, "patch", NODES):
            raise LaunchError(f"you may not label nodes. {_BIND.format('labeler')}.")

    def _list_nodes(self) -> None:
        try:
            listed = self._cluster.items(NODES)
            self._nodes = {node.name: node for node in map(Node.of, listed)}
            self._held = {n["metadata"]["name"] for n in listed if taints.standing(n).held}
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or "system:anonymous" in error.why:
                raise

    def look_again(self) -> Capacity:
        if self._nodes is not None:
            self._list_nodes()
        if self._has_quota:
            time.sleep(_QUOTA_LAG)
        capacity = self._capacity()
        # The load of a round is what brings many a fault out.
        sick = {name: why for name in self._ours if (why := self._sickness(name))}
        deferred = {name: why for name, why in capacity.deferred.items() if name not in sick}
        return replace(capacity, away={**capacity.away, **sick}, deferred=deferred)

    def _capacity(self) -> Capacity:
        away: dict[str, str] = {}
        listings, deferred = [], {}
        for names in self._kinds.values():
            listings.append(each := node_listing.fitted(self._request, self._listed(names)))
            if self._nodes is not None:
                away |= {name: _GONE for name in names if name not in self._nodes}
            for node in each.nodes or ():
                if why := each.obstacle(node):
                    away[node.name] = str(why)
                    if why.reason in (Reason.CORDONED, Reason.TAINTED):
                        deferred[node.name] = Deferral.SET_ASIDE
        busy = [name for name in self._busy(listings) if name not in away]
        away |= dict.fromkeys(busy, occupancy.BUSY)
        deferred |= dict.fromkeys(busy, Deferral.BUSY)
        found = self._quotas()
        usable = [each for each in listings if each.nodes is None or each.fitting]
        limits = list(filter(None, (quotas.pods_within(each, found) for each in usable)))
        self._has_quota = bool(limits)
        if self.settings.fleet.plan:  # in a run, each job gives its own
            self._remarks += filter(None, (each.request.caveat for each in usable if each.nodes))
        return Capacity(away, min(limits, default=None), deferred)

    def _busy(self, listings: Sequence[NodeListing]) -> list[str]:
        """In a queue the pods are meant to wait, and with a priority to preempt what they can."""
        if self._given.fleet.idle:
            return self._not_idle(listings)
        asking = [each for each in listings if each.nodes and occupancy.can_be_busy(each)]
        if not asking or self.settings.launcher.queue:
            return []
        others = self._other_pods() or []
        below = occupancy.preempts_below(self._cluster, asking[0].spec)
        if below == occupancy.UNKNOWN and any(occupancy.busy(each, others) for each in asking):
            self._remarks.append(_CLASS_UNREAD)
        return [name for each in asking for name in occupancy.busy(each, others, below)]

    def _not_idle(self, listings: Sequence[NodeListing]) -> list[str]:
        if (others := self._other_pods()) is None:
            self._remarks.append(_PODS_UNREAD)
            return []
        devices = {*accelerators.KNOWN, *accelerators.candidates(self.settings)}
        full = (name for each in listings for name in occupancy.busy(each, others))
        return sorted(occupancy.in_use(others, devices).union(full) & self._ours)

    def _other_pods(self) -> list[occupancy.Holder] | None:
        ours, pods = re.compile(job_names.runs_of(self._run)), occupancy.holders(self._cluster)
        return None if pods is None else [pod for pod in pods if not ours.fullmatch(pod.run)]

    def _quotas(self) -> list[Manifest]:
        with if_allowed():
            return self._cluster.items(QUOTAS)
        return []

    def _listed(self, names: Sequence[str]) -> list[Node] | None:
        known = self._nodes
        return None if known is None else [known[name] for name in names if name in known]

    def launch(self, settings: ClusterSettings, run: str, nodes: Sequence[str]) -> Launch:
        shared = Shared(self._cluster, self._listed(nodes), self._request.flavors)
        return KubernetesLaunch(settings, run, shared=shared)

    def marks(self) -> Marks:
        return taints.Taints(self._cluster)

    def read_labels(self) -> Mapping[str, Label] | None:
        return verdict_labels.read(self._cluster)

    def write_labels(self, labels: Mapping[str, Label]) -> list[str]:
        ours = {name: label for name, label in labels.items() if name in self._ours}
        return verdict_labels.write(self._cluster, ours)

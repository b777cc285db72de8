"""Reads the nodes, where that is allowed, and fits the request to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from meshproof.core.text import counted
from meshproof.launchers.kubernetes import accelerators, flavors, gpu_modes, kinds
from meshproof.launchers.kubernetes.cluster import Cluster, if_allowed
from meshproof.launchers.kubernetes.demand import Amounts, amount, requested
from meshproof.launchers.kubernetes.flavors import ResourceGroup
from meshproof.launchers.kubernetes.kueue import Kueue
from meshproof.launchers.kubernetes.nodes import HOSTNAME, Node, Obstacle, Reason
from meshproof.launchers.kubernetes.placement import Requirement
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import NODES, Manifest

_MOST_BY_NAME = 8  # many small runs must not each list a whole fleet


@dataclass(frozen=True)
class NodeListing:
    request: Request
    spec: Manifest  # of its pods
    nodes: list[Node] | None  # those that the pods' placement chooses, or None if unknown

    def state(self, node: Node, tolerated: Sequence[str] = ()) -> Obstacle | None:
        """Kueue's flavors or a runtime class may add tolerations."""
        may_grow = bool(self.request.options.queue or self.spec.get("runtimeClassName"))
        more = [{"key": key, "operator": "Exists"} for key in tolerated]
        return node.obstacle([*(self.spec.get("tolerations") or ()), *more], may_grow)

    @cached_property
    def asked(self) -> Amounts:
        """By each pod."""
        return requested(self.spec)

    @cached_property
    def flavor_groups(self) -> list[ResourceGroup]:
        return flavors.concerned(self.request.flavors or (), self.asked)

    @cached_property
    def fitting(self) -> list[Node]:
        return [node for node in self.nodes or () if not self.obstacle(node)]

    def obstacle(self, node: Node) -> Obstacle | None:
        """The node's kind is told before its state: no toleration helps one that is too small."""
        lacks = (_lack(node, name, wanted) for name, wanted in self.asked.items())
        found = self.mode(node) or next(filter(None, lacks), self.state(node))
        if not found and not all(group.holding(node) for group in self.flavor_groups):
            return Obstacle(Reason.NO_FLAVOR, self.request.options.queue or "")
        return found

    def mode(self, node: Node) -> Obstacle | None:
        """What it is in the way that a healthy node offers its GPUs."""
        if not (share := self.request.share):
            return None
        offer, offered = node.offer(share.resource), node.count(share.resource)
        if not offered and gpu_modes.plugin_is_off(node.labels):
            return Obstacle(Reason.PLUGIN_OFF)
        if offered and node.can_give(share.resource, share.devices):
            return None
        if node.mig_layout:
            whole = 0 if offer.sliced else offered
            return Obstacle(Reason.MIG, detail=f"{counted(whole, 'whole GPU')} left")
        if offered and offer.sharing:
            usable = 1 if offer.single else node.devices(share.resource)
            return Obstacle(Reason.SHARED, offer.sharing, f"a pod can use only {usable}")
        return None


def _lack(node: Node, name: str, wanted: Decimal) -> Obstacle | None:
    if (offered := amount(node.offers.get(name, 0))) >= wanted:
        return None
    if "/" in name and node.installed(name) >= wanted:
        return Obstacle(Reason.UNHEALTHY, name, f"{offered} of {node.installed(name)} work")
    if not offered:
        return Obstacle(Reason.NONE, name)
    return Obstacle(Reason.TOO_LITTLE, name, f"{offered} of {wanted}" if "/" in name else "")


def read(cluster: Cluster, request: Request) -> NodeListing:
    options = request.options
    needed = accelerators.candidates(request.settings) or not options.skip_preflight
    nodes = _list_nodes(cluster, request) if needed or (options.queue and options.node) else None
    return fitted(with_flavors(cluster, request), nodes)


def with_flavors(cluster: Cluster, request: Request) -> Request:
    queue = request.options.queue
    return replace(request, flavors=Kueue(cluster).resource_groups(queue)) if queue else request


def fitted(request: Request, nodes: Sequence[Node] | None) -> NodeListing:
    if nodes is None:
        return _listing(request, None)
    # A term for each of thousands of nodes would make every pod too large.
    named = set(request.options.node)
    labelled = {node.name for node in nodes if node.labels.get(HOSTNAME) == node.name}
    request = replace(request, by_hostname=len(named) > _MOST_BY_NAME and named <= labelled)
    unsized = _listing(request, None)
    chosen = [node for node in nodes if node.is_chosen_by(unsized.spec)]
    possible = accelerators.candidates(request.settings)
    equipped = [node for node in chosen if any(map(node.installed, possible))]
    working = [node for node in equipped if any(map(node.count, possible))]
    usable = [node for node in working if not unsized.state(node, possible)]
    sized = _listing(request.sized(chosen, usable or working or equipped), chosen)
    steering = _steering(sized)
    return _listing(replace(sized.request, steering=steering), chosen) if steering else sized


def _listing(request: Request, nodes: list[Node] | None) -> NodeListing:
    return NodeListing(request, kinds.pod_template(request)["spec"], nodes)


def _steering(listing: NodeListing) -> tuple[Requirement, ...]:
    """The scheduler takes replicas and slices for GPUs, and Kueue does not heed node names."""
    share, options = listing.request.share, listing.request.options
    seeming = sorted(
        node.labels.get(HOSTNAME, node.name)
        for node in listing.nodes or ()
        if share and node.count(share.resource) >= share.count and listing.mode(node)
    )
    found: list[Requirement] = [(HOSTNAME, "NotIn", tuple(seeming))] if seeming else []
    # An autoscaler may yet add nodes of a flavor that has none.
    if listing.flavor_groups and (
        options.node or (options.selector and not options.skip_preflight)
    ):
        needed = listing.request.settings.world.nodes
        found += flavors.steering(listing.flavor_groups, listing.fitting, needed)
    return tuple(found)


def _list_nodes(cluster: Cluster, request: Request) -> list[Node] | None:
    named = request.options.node
    with if_allowed():
        if 0 < len(named) <= _MOST_BY_NAME:
            return [Node.of(found) for name in named if (found := cluster.find(NODES, name))]
        return [Node.of(each) for each in cluster.items(NODES)]
    return None

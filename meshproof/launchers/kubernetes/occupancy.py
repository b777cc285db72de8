"""Which nodes other pods hold, and whether the run's priority class could take them over."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from math import inf

from meshproof.launchers.container import RUN_LABEL
from meshproof.launchers.kubernetes.cluster import Cluster, unless_refused
from meshproof.launchers.kubernetes.demand import Amounts, amount, requested
from meshproof.launchers.kubernetes.gpu_modes import SLICE
from meshproof.launchers.kubernetes.node_listing import NodeListing
from meshproof.launchers.kubernetes.resources import PODS, PRIORITY_CLASSES, Manifest, dig

BUSY = "busy: other pods hold what it needs"
NONE, UNKNOWN = -inf, inf  # as values of `preempts_below`


@dataclass(frozen=True)
class Holder:
    """A pod of the cluster that has not ended."""

    node: str
    holds: Amounts
    priority: int
    has_claims: bool
    run: str  # if it is one of meshproof's

    @classmethod
    def of(cls, pod: Manifest) -> "Holder":
        spec, run = pod["spec"], dig(pod, "metadata", "labels", RUN_LABEL) or ""
        priority, claims = spec.get("priority") or 0, bool(spec.get("resourceClaims"))
        return cls(spec.get("nodeName", ""), requested(spec), priority, claims, run)


def can_be_busy(listing: NodeListing) -> bool:
    return bool(listing.asked) or listing.request.by_claim


def holders(cluster: Cluster) -> list[Holder] | None:
    """None if that may not be known."""
    alive = "status.phase!=Succeeded,status.phase!=Failed"
    with unless_refused():
        return cluster.listing(PODS, everywhere=True, keep=Holder.of, fieldSelector=alive)[0]
    return None


def preempts_below(cluster: Cluster, spec: Manifest) -> float:
    """The priority below which other pods give way to these."""
    if not (name := spec.get("priorityClassName")):
        return NONE
    with unless_refused():
        found = cluster.find(PRIORITY_CLASSES, name)
        return found["value"] if found and found.get("preemptionPolicy") != "Never" else NONE
    return UNKNOWN


def in_use(others: Iterable[Holder], accelerators: Collection[str]) -> set[str]:
    """The nodes on which a pod has any accelerator, however many are left."""
    return {
        pod.node
        for pod in others
        if any(held and (n in accelerators or n.startswith(SLICE)) for n, held in pod.holds.items())
    }


def busy(listing: NodeListing, others: Iterable[Holder], below: float = NONE) -> list[str]:
    """The fitting nodes that are full, once the pods of a priority `below` that one have left."""
    taken: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
    claimed = set()
    for pod in others:
        if pod.has_claims and listing.request.by_claim:  # the scheduler preempts for no claim
            claimed.add(pod.node)
        for name, held in pod.holds.items() if pod.priority >= below else ():
            taken[pod.node, name] += held
    wanted = [(name, each) for name, each in listing.asked.items() if each]
    return [
        node.name
        for node in listing.fitting
        if node.name in claimed
        or any(amount(node.offers[name]) - taken[node.name, name] < each for name, each in wanted)
    ]

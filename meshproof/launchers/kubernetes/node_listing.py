"""Reads the nodes, where that is allowed, and fits the request to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus

from meshproof.launchers.kubernetes import accelerators, kinds
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.nodes import HOSTNAME, Node
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import NODES, Manifest

_MOST_BY_NAME = 8  # many small runs must not each list a whole fleet


@dataclass(frozen=True)
class NodeListing:
    request: Request
    spec: Manifest  # of its pods
    nodes: list[Node] | None  # those that the pods' placement chooses, or None if unknown

    @property
    def tolerations(self) -> list[Manifest] | None:
        """None where Kueue's flavours or a runtime class may add more."""
        unknown = self.request.options.queue or self.spec.get("runtimeClassName")
        return None if unknown else list(self.spec.get("tolerations") or [])


def read(cluster: Cluster, request: Request) -> NodeListing:
    needed = request.share or not request.options.skip_preflight
    return fitted(request, _list_nodes(cluster, request) if needed else None)


def fitted(request: Request, nodes: Sequence[Node] | None) -> NodeListing:
    if nodes is None:
        return NodeListing(request, kinds.pod_template(request)["spec"], None)
    # A term for each of thousands of nodes would make every pod too large.
    named = set(request.options.node)
    labelled = {node.name for node in nodes if node.labels.get(HOSTNAME) == node.name}
    request = replace(request, by_hostname=len(named) > _MOST_BY_NAME and named <= labelled)
    spec = kinds.pod_template(request)["spec"]
    chosen = [node for node in nodes if node.is_chosen_by(spec)]
    tolerations = NodeListing(request, spec, chosen).tolerations
    possible = accelerators.candidates(request.settings)
    if tolerations is not None:
        tolerations += [{"key": resource, "operator": "Exists"} for resource in possible]
    equipped = [node for node in chosen if any(map(node.count, possible))]
    usable = [node for node in equipped if not node.obstacle(tolerations)]
    request = replace(request, share=accelerators.share(request.settings, usable or equipped))
    return NodeListing(request, kinds.pod_template(request)["spec"], chosen)


def _list_nodes(cluster: Cluster, request: Request) -> list[Node] | None:
    settings = request.settings
    try:
        if 0 < len(settings.launcher.node) <= _MOST_BY_NAME:
            found = list(
                filter(None, (cluster.find(NODES, name) for name in settings.launcher.node))
            )
        else:
            found = cluster.items(NODES)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None
    return [Node.of(each) for each in found]

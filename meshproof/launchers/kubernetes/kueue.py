"""What Kueue's own objects say of a queue and of a run in it. Any of them may be unreadable."""

import re
from collections.abc import Sequence
from functools import cached_property

from meshproof.launchers.kubernetes import waiting
from meshproof.launchers.kubernetes.cluster import PATIENCE, ApiError, Cluster
from meshproof.launchers.kubernetes.flavors import Flavor, ResourceGroup
from meshproof.launchers.kubernetes.nodes import HOSTNAME
from meshproof.launchers.kubernetes.resources import Manifest, Resource, condition, dig, words

GROUP = "kueue.x-k8s.io"
NOT_MANAGED = (
    "Have Kueue manage this namespace and this kind (`integrations.frameworks` in its "
    "configuration), or use another --kind."
)

_JOB_UID = f"{GROUP}/job-uid"


class Kueue:
    def __init__(self, cluster: Cluster, patience: float | None = PATIENCE) -> None:
        self._cluster, self._patience = cluster, patience

    @cached_property
    def _version(self) -> str:
        found = self._cluster.get("look for Kueue", f"/apis/{GROUP}", self._patience)
        if not (version := dig(found, "preferredVersion", "groupVersion")):
            raise ApiError("look for Kueue", "it has no version", 404)
        return str(version)

    def local_queue(self, name: str) -> Manifest | None:
        """Raises ApiError, with 404 where Kueue is not installed."""
        return self._cluster.find(Resource(self._version, "localqueues"), name)

    def resource_groups(self, queue: str) -> tuple[ResourceGroup, ...] | None:
        """Those of the LocalQueue's ClusterQueue, or None if they cannot be read."""
        try:
            name = dig(self.local_queue(queue) or {}, "spec", "clusterQueue")
            groups = self._specs("clusterqueues")[name].get("resourceGroups") or []
            specs = self._specs("resourceflavors")
            return tuple(
                ResourceGroup(
                    frozenset(group["coveredResources"]),
                    tuple(self._flavor(e["name"], specs[e["name"]]) for e in group["flavors"]),
                )
                for group in groups
            )
        except (ApiError, KeyError):  # a queue that names what is missing says so itself
            return None

    def _flavor(self, name: str, spec: Manifest) -> Flavor:
        topology = spec.get("topologyName")
        levels = self._specs("topologies")[topology]["levels"] if topology else []
        picks_hosts = any(level["nodeLabel"] == HOSTNAME for level in levels)
        return Flavor(name, spec.get("nodeLabels") or {}, picks_hosts)

    def _specs(self, plural: str) -> dict[str, Manifest]:
        found = self._cluster.items(Resource(self._version, plural, namespaced=False))
        return {each["metadata"]["name"]: each.get("spec") or {} for each in found}

    def workloads(self, owner: Manifest) -> list[Manifest] | None:
        """The Workloads that Kueue has made for a run, or None if they cannot be read."""
        ours = f"{_JOB_UID}={owner['metadata']['uid']}"
        try:
            resource = Resource(self._version, "workloads")
            return self._cluster.items(resource, self._patience, labelSelector=ours)
        except ApiError:
            return None

    def why_waiting(self, kind: str, run: str, workloads: Sequence[Manifest]) -> str:
        """Of a stopped queue, only the conditions tell. Events need no rights to Kueue."""
        for each in workloads:
            held = condition(each, "QuotaReserved", "Admitted", status="False")
            checks = dig(each, "status", "admissionChecks") or []
            if held and words(held):
                return words(held)
            if check := next((c for c in checks if c.get("state") != "Ready"), None):
                return f"the admission check {check['name']} is {check.get('state')}"
        name = re.escape(f"{kind.lower()}-{run}") + r"-\w{5}"
        events = self._cluster.events("involvedObject.kind=Workload")
        ours = [each for each in events if re.fullmatch(name, each["involvedObject"]["name"])]
        return str((waiting.latest(ours) or {}).get("message", ""))

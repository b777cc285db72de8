"""The kinds of object that meshproof reads or makes."""

from dataclasses import dataclass
from typing import Any

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    version: str  # as in `apiVersion`
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]

    @property
    def root(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.version}"

    def path(self, namespace: str | None) -> str:
        scope = f"/namespaces/{namespace}" if self.namespaced and namespace else ""
        return f"{self.root}{scope}/{self.plural}"


JOBS = Resource("batch/v1", "jobs")
SERVICES = Resource("v1", "services")
CONFIG_MAPS = Resource("v1", "configmaps")
PODS = Resource("v1", "pods")
POD_LOGS = Resource("v1", "pods/log")
EVENTS = Resource("v1", "events")
QUOTAS = Resource("v1", "resourcequotas")
NODES = Resource("v1", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "namespaces", namespaced=False)
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses", namespaced=False)
ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews", namespaced=False)
COMPANIONS = {"Service": SERVICES, "ConfigMap": CONFIG_MAPS}  # what a workload may own, by kind


def dig(manifest: Manifest, *keys: str) -> Any:
    """The value down a path, or None."""
    value: Any = manifest
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def condition(manifest: Manifest, *types: str, status: str = "True") -> Manifest | None:
    conditions = dig(manifest, "status", "conditions") or []
    return next((c for c in conditions if c["type"] in types and c["status"] == status), None)


def words(source: Manifest) -> str:
    """What a condition, a state or an event says."""
    return ": ".join(filter(None, [source.get("reason"), source.get("message")]))


def selecting(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())

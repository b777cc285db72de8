"""A stand-in for an API server that lists what a test gives it, and admits all in a dry run."""

from meshproof.launchers.kubernetes import cluster_pool, node_listing, preflight
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.nodes import HOSTNAME, Node
from meshproof.launchers.kubernetes.pod import Request, container_of
from tests.settings import load

GPU = "nvidia.com/gpu"


def named(name, **more):
    return {"metadata": {"name": name}, **more}


def node(name, capacity=None, labels=None, allocatable=None, **spec):
    has = {"cpu": 64, **({GPU: 8} if capacity is None else capacity)}
    status = {
        "capacity": {key: str(n) for key, n in has.items()},
        "allocatable": {key: str(n) for key, n in (has | (allocatable or {})).items()},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    metadata = {"name": name, "labels": {HOSTNAME: name, **(labels or {})}}
    return {"metadata": metadata, "spec": spec, "status": status}


def holder(on, gpus=8, **spec):
    containers = [{"resources": {"limits": {GPU: gpus}}}]
    return named("other", spec={"nodeName": on, "containers": containers, **spec})


class ListedCluster(Cluster):
    def __init__(self, *nodes, forbidden=(), **objects):
        self.namespace, self.forbidden, self.objects = "n", forbidden, {"nodes": nodes, **objects}

    def get(self, what, path, patience=None, fieldSelector="", **_):
        if (plural := path.rpartition("/")[2]) in self.forbidden:
            raise ApiError(what, "forbidden", 403)
        items = self.objects.get(plural, ())
        if (name := fieldSelector.removeprefix("metadata.name=")) != fieldSelector:
            items = [each for each in items if each["metadata"]["name"] == name]
        served = {"preferredVersion": {"groupVersion": f"{plural}/v1"}}
        return {"items": items, "metadata": {}, "resources": [{"name": "pytorchjobs"}], **served}

    def create(self, resource, manifest, dry_run=False):
        return manifest | {"status": {"allowed": True}}, []

    def listed(self, **options):
        request = Request.of(load({"on": "k8s", "image": "i", **options}), "r")
        return node_listing.read(self, request)

    def pod(self, **options):
        """Its limits, its ranks and its caveat."""
        container = container_of(self.listed(**options).spec)
        ranks = [int(a.split("=")[1]) for a in container["args"] if "--ranks-per-node" in a]
        caveats = [e["value"] for e in container["env"] if e["name"] == "MESHPROOF_CAVEAT"]
        return container["resources"].get("limits"), next(iter(ranks), None), "".join(caveats)

    def schedulable(self, **options):
        spec = self.listed(**options).spec
        return [n.name for n in map(Node.of, self.objects["nodes"]) if n.is_chosen_by(spec)]

    def findings(self, check, **options):
        found = preflight.examine(self, self.listed(**options))
        return [
            (f.state.value, f"{f.text}. {f.fix}".strip(". ")) for f in found if f.check == check
        ]

    def fleet(self, monkeypatch, **options):
        monkeypatch.setattr(cluster_pool, "Cluster", lambda *_: self)
        pool = cluster_pool.ClusterPool(load({"on": "k8s", "plan": True, **options}), "r")
        return pool.discover((), None)[0]

    def members(self, monkeypatch, **options):
        return {member.name: member for member in self.fleet(monkeypatch, **options).members}

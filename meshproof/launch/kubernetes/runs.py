"""The runs in a namespace, known by their labels alone: for `attach` and `cleanup`."""

import contextlib
import json
import time
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus

from meshproof.errors import UsageError
from meshproof.launch import ANY_RUN, RUN_LABEL, Leftover, labels
from meshproof.launch.kubernetes import workload
from meshproof.launch.kubernetes.cluster import PATIENCE, ApiError, Cluster
from meshproof.launch.kubernetes.kinds import KINDS
from meshproof.launch.kubernetes.pod import container_of
from meshproof.launch.kubernetes.resources import PODS, SERVICES, Manifest, dig, selecting
from meshproof.settings import Settings, load
from meshproof.text import some_of

_REMOVAL_SECONDS = 15


@dataclass(frozen=True)
class Submitted:
    kind: str
    workload: Manifest

    @property
    def name(self) -> str:
        return str(self.workload["metadata"]["name"])

    @property
    def created(self) -> float:
        stamp = self.workload["metadata"]["creationTimestamp"]
        return datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S%z").timestamp()

    def settings(self, own: Settings) -> Settings:
        """The run's, under those that `attach` was given."""
        kind = KINDS[self.kind]
        try:
            stored = json.loads(self.workload["metadata"]["annotations"][workload.SETTINGS])
            known = {name: stored[name] for name in Settings.model_fields if name in stored}
        except (KeyError, TypeError, ValueError):
            known = {}
        # The annotation has no secret values, and they are needed to keep them out of the reports.
        variables = container_of(kind.template(self.workload)["spec"]).get("env", [])
        values = {each["name"]: each.get("value", "").replace("$$", "$") for each in variables}
        names = [variable.partition("=")[0] for variable in known.get("env", [])]
        known["env"] = [f"{name}={values.get(name, '')}" for name in names]
        known |= {"kind": self.kind, "nodes": kind.nodes(self.workload)}
        return load(known | own.model_dump(exclude_unset=True))


def submitted(cluster: Cluster, run: str | None = None) -> list[Submitted]:
    """Of each kind that this cluster has and this user may list."""
    found, refusals = [], []
    for name, kind in KINDS.items():
        try:
            items = cluster.items(kind.resource, labelSelector=_selector(run))
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            refusals.append(error)
        else:
            found += [Submitted(name, item) for item in items if _is_a_runs_own(item)]
    if len(refusals) == len(KINDS):
        raise refusals[0]
    return found


def find(cluster: Cluster, run: str) -> Submitted:
    if found := submitted(cluster, run):
        return found[0]
    others = some_of(each.name for each in submitted(cluster))
    hint = f"It has {others}." if others else "Check --namespace and --context."
    raise UsageError(f"there is no run {run} in the namespace {cluster.namespace}. {hint}")


def leftovers(settings: Settings, run: str | None) -> list[Leftover]:
    cluster = Cluster(settings.context, settings.namespace)

    def leftover(name: str, found: Submitted | None) -> Leftover:
        under_way = found is not None and not workload.ending(found.workload)
        return Leftover(name, under_way, lambda: remove(cluster, name, found, _REMOVAL_SECONDS))

    # In this order, since a run's Service is made after its workload.
    try:
        names = [service["metadata"]["name"] for service in _services(cluster, run, PATIENCE)]
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:  # PyTorchJobs need no such right
            raise
        names = []
    workloads = submitted(cluster, run)
    orphans = sorted(set(names) - {each.name for each in workloads})
    return [*(leftover(w.name, w) for w in workloads), *(leftover(n, None) for n in orphans)]


def remove(cluster: Cluster, run: str, found: Submitted | None, seconds: float) -> None:
    """Within about `seconds`: a pod on a dead node stays until the node is back or removed."""
    deadline = time.monotonic() + seconds

    def left() -> float:
        return deadline - time.monotonic()

    if found:
        cluster.delete(KINDS[found.kind].resource, found.workload, left())
    if not found or found.kind == "job":  # one that kubectl applied has no owner to follow
        for service in _services(cluster, run, left()):
            cluster.delete(SERVICES, service, left())
    with contextlib.suppress(ApiError):
        pause, path = 0.05, PODS.path(cluster.namespace)
        while found and left() > pause:
            page = cluster.get("list pods", path, left(), labelSelector=_selector(run), limit=1)
            if not page.get("items"):
                return
            time.sleep(pause)
            pause = min(1.5 * pause, 0.5)


def _services(cluster: Cluster, run: str | None, patience: float) -> list[Manifest]:
    return list(
        filter(_is_a_runs_own, cluster.items(SERVICES, patience, labelSelector=_selector(run)))
    )


def _selector(run: str | None) -> str:
    return selecting(labels(run)) if run else ",".join(ANY_RUN)


def _is_a_runs_own(item: Manifest) -> bool:
    """Helm and Argo CD put the same labels on what they install, such as the nightly runner."""
    return bool(dig(item, "metadata", "labels", RUN_LABEL) == item["metadata"]["name"])

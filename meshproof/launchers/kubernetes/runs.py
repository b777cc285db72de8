"""The runs in a namespace, known by their labels alone: for `attach` and `cleanup`."""

import contextlib
import json
import re
import time
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any

from meshproof.config.option_table import OptionTable
from meshproof.config.settings import FleetSettings
from meshproof.core import job_names
from meshproof.core.errors import UsageError
from meshproof.core.options import declared
from meshproof.core.text import some_of
from meshproof.launchers.container import ANY_RUN, RUN_LABEL, labels
from meshproof.launchers.interface import Leftover
from meshproof.launchers.kubernetes import workload
from meshproof.launchers.kubernetes.cluster import PATIENCE, ApiError, Cluster, if_allowed
from meshproof.launchers.kubernetes.kinds import KINDS, Options
from meshproof.launchers.kubernetes.options import LAUNCHER_NAME, ClusterSettings, KubernetesOptions
from meshproof.launchers.kubernetes.pod import CHECKS_VOLUME, container_of
from meshproof.launchers.kubernetes.resources import (
    COMPANIONS,
    PODS,
    Manifest,
    Resource,
    dig,
    selecting,
)

_REMOVAL_SECONDS = 15
_ON = {"on": LAUNCHER_NAME}
_TABLE = OptionTable({LAUNCHER_NAME: Options})
_STORED = _TABLE.options.keys() - declared(FleetSettings).keys()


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

    @property
    def uid(self) -> str:
        return str(self.workload["metadata"]["uid"])

    @property
    def companions(self) -> list[Resource]:
        volumes = KINDS[self.kind].template(self.workload)["spec"].get("volumes") or []
        checks = any(volume["name"] == CHECKS_VOLUME for volume in volumes)
        return KINDS[self.kind].owns(checks)

    @property
    def is_under_way(self) -> bool:
        """Kubernetes stops the deadline's clock of a suspended workload, so it is kept here."""
        if not KINDS[self.kind].is_suspended(self.workload):
            return not workload.ending(self.workload)
        limits = {name: value for name, value in self.stored.items() if name in workload.LIMITS}
        return time.time() - self.created < workload.deadline(_TABLE.load(limits | _ON))

    @property
    def stored(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.workload["metadata"]["annotations"][workload.SETTINGS])
            return {name: stored[name] for name in _STORED if name in stored}
        except (KeyError, TypeError, ValueError):
            return {}

    def settings(self, own: ClusterSettings) -> ClusterSettings:
        """The run's, under those that `attach` was given."""
        kind, known = KINDS[self.kind], self.stored
        # The annotation has no secret values, and they are needed to keep them out of the reports.
        variables = container_of(kind.template(self.workload)["spec"]).get("env", [])
        values = {each["name"]: each.get("value", "").replace("$$", "$") for each in variables}
        names = [variable.partition("=")[0] for variable in known.get("env", [])]
        known["env"] = [f"{name}={values.get(name, '')}" for name in names]
        known |= {"kind": self.kind, "nodes": kind.nodes(self.workload)}
        return _TABLE.load_under(own, known)


def submitted(cluster: Cluster, run: str | None = None) -> list[Submitted]:
    """Of each kind that this cluster has and this user may list."""
    return _submitted(cluster, run)[0]


def _submitted(cluster: Cluster, run: str | None) -> tuple[list[Submitted], bool]:
    """And whether some may be hidden from this user."""
    found, refusals = [], []
    for name, kind in KINDS.items():
        try:
            found += [Submitted(name, each) for each in _own(cluster, kind.resource, run, PATIENCE)]
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            refusals.append(error)
    if len(refusals) == len(KINDS):
        raise refusals[0]
    return found, any(error.status == HTTPStatus.FORBIDDEN for error in refusals)


def find(cluster: Cluster, run: str) -> Submitted:
    if found := submitted(cluster, run):
        return found[0]
    others = some_of(each.name for each in submitted(cluster))
    hint = f"It has {others}." if others else "Check --namespace and --context."
    raise UsageError(f"there is no run {run} in the namespace {cluster.namespace}. {hint}")


def leftovers(options: KubernetesOptions, run: str | None) -> list[Leftover]:
    """Of all runs, or of one, which may be a fleet's with its many."""
    cluster = Cluster(options.context, options.namespace)
    # Before the workloads, since they are made after theirs. Those with an owner go with it.
    unowned: list[tuple[Resource, Manifest]] = []
    for resource in COMPANIONS.values():
        with if_allowed():  # not every run needs that right
            items = _own(cluster, resource, None, PATIENCE)
            unowned += [(resource, each) for each in items if not _owners(each)]
    workloads, unsure = _submitted(cluster, None)
    found = [
        Leftover(each.name, each.is_under_way, partial(remove, cluster, each, _REMOVAL_SECONDS))
        for each in workloads
    ]
    names = {each.name for each in workloads}
    found += [
        Leftover(name, unsure, partial(cluster.delete, resource, item, _REMOVAL_SECONDS))
        for resource, item in unowned
        if (name := item["metadata"]["name"]) not in names
    ]
    wanted = job_names.with_its_jobs(run) if run else ".*"
    return [each for each in found if re.fullmatch(wanted, each.run)]


def remove(cluster: Cluster, found: Submitted, seconds: float) -> None:
    """Within about `seconds`: a pod on a dead node stays until the node is back or removed."""
    deadline, run = time.monotonic() + seconds, found.name

    def left() -> float:
        return deadline - time.monotonic()

    cluster.delete(KINDS[found.kind].resource, found.workload, left())
    for resource in found.companions:
        for each in _own(cluster, resource, run, left()):
            # One that kubectl applied has no owner to follow. A later run may have this name.
            if _owners(each) <= {found.uid}:
                cluster.delete(resource, each, left())
    with contextlib.suppress(ApiError):
        pause, path = 0.05, PODS.path(cluster.namespace)
        while left() > pause:
            page = cluster.get("list pods", path, left(), labelSelector=_selector(run), limit=1)
            if not page.get("items"):
                return
            time.sleep(pause)
            pause = min(1.1 * pause, 0.5)


def _own(cluster: Cluster, resource: Resource, run: str | None, patience: float) -> list[Manifest]:
    items = cluster.items(resource, patience, labelSelector=_selector(run))
    return list(filter(_is_a_runs_own, items))


def _owners(item: Manifest) -> set[str]:
    return {owner["uid"] for owner in item["metadata"].get("ownerReferences") or []}


def _selector(run: str | None) -> str:
    return selecting(labels(run)) if run else ",".join(ANY_RUN)


def _is_a_runs_own(item: Manifest) -> bool:
    """Helm and Argo CD put the same labels on what they install, such as the nightly runner."""
    return bool(dig(item, "metadata", "labels", RUN_LABEL) == item["metadata"]["name"])

"""Quarantine as a taint. An annotation has the failure, and tells the taint for meshproof's own."""

from http import HTTPStatus

from meshproof.analysis.fleet.labels import Label
from meshproof.analysis.fleet.quarantine import TAINT, Standing
from meshproof.core.errors import LaunchError
from meshproof.launchers.interface import Marks, NodeChanged
from meshproof.launchers.kubernetes import preflight
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.resources import NODES, Manifest, dig

ANNOTATION = "meshproof/quarantine"
KEY, _EFFECT = TAINT.split(":")

_OURS = {"key": KEY, "effect": _EFFECT}
_ROLES = {"list": "reader", "patch": "labeler"}
_ATTEMPTS = 8


def standing(node: Manifest) -> Standing:
    """Taking the taint off by hand lifts the quarantine."""
    taints = [each for each in _taints(node) if each["key"] == KEY]
    record = dig(node, "metadata", "annotations", ANNOTATION) or ""
    mark = Label.of_record(record) if any(map(_is_ours, taints)) else None
    return Standing(mark, bool(dig(node, "spec", "unschedulable") or (taints and not mark)))


def _taints(node: Manifest) -> list[Manifest]:
    return dig(node, "spec", "taints") or []


def _is_ours(taint: Manifest) -> bool:
    return _OURS.items() <= taint.items() and not taint.get("value")


class Taints(Marks):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def require_rights(self) -> None:
        for verb, role in _ROLES.items():
            if not preflight.may(self._cluster, verb, NODES):
                raise LaunchError(
                    f"--quarantine needs the right to {verb} nodes. "
                    f"Bind the ClusterRole in k8s/node-{role}.yaml."
                )

    def read(self) -> dict[str, Standing]:
        found, _ = self._cluster.listing(NODES, keep=lambda n: (n["metadata"]["name"], standing(n)))
        return dict(found)

    def write(self, name: str, expected: Standing, mark: Label | None) -> None:
        """A patch replaces all taints, so it holds only for the version that was read."""
        for _ in range(_ATTEMPTS):
            node = self._cluster.find(NODES, name)
            if node and standing(node).mark == mark:  # as when the answer to a patch was lost
                return
            if not node or standing(node) != expected:
                raise NodeChanged
            others = [each for each in _taints(node) if not _is_ours(each)]
            metadata = {
                "resourceVersion": node["metadata"]["resourceVersion"],
                "annotations": {ANNOTATION: mark.record if mark else None},
            }
            spec = {"taints": [*others, _OURS] if mark else others}
            try:
                self._cluster.patch(NODES, name, {"metadata": metadata, "spec": spec})
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
        raise NodeChanged

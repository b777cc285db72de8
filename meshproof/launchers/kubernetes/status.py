"""How a pod began and ended, in the cluster's own words. Pure."""

import re
from dataclasses import replace

from meshproof.core.records import NodeExited, NodePlaced
from meshproof.launchers.events import exited
from meshproof.launchers.kubernetes.pod import CONTAINER, container_of
from meshproof.launchers.kubernetes.resources import Manifest, condition, dig, words

_STOPPED = (128 + 9, 128 + 15)  # by SIGKILL or SIGTERM
# No label tells that a device plugin is set to refuse them.
_REFUSED_REPLICAS = re.compile("request size for shared resources|request for sharing GPU")
# Of DisruptionTarget, or of a kubelet that had no room. A dead node's pods go for other reasons.
_MADE_ROOM = re.compile(r"PreemptionByScheduler|EvictionByEvictionAPI|Preempting|OutOf.*")
_ONE_REPLICA = ". Turn the sharing of GPUs off, or test one with --ranks-per-node 1"


def slim(pod: Manifest) -> Manifest:
    """Without the spec, which names every node of the run in every pod."""
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    resources = container_of(pod.get("spec") or {}).get("resources")
    spec = {
        "nodeName": dig(pod, "spec", "nodeName") or "",
        "containers": [{"name": CONTAINER, "resources": resources}],
        "schedulerName": dig(pod, "spec", "schedulerName"),
        "nodeSelector": dig(pod, "spec", "nodeSelector"),
    }
    return {"metadata": metadata, "spec": spec, "status": pod.get("status") or {}}


def _container(pod: Manifest) -> Manifest:
    """Ours alone: a sidecar may outlive it."""
    statuses = dig(pod, "status", "containerStatuses") or []
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def state(pod: Manifest, name: str) -> Manifest | None:
    found: Manifest | None = dig(_container(pod), "state", name)
    return found


def has_started(pod: Manifest) -> bool:
    """The kubelet also calls a container terminated that it gave up before starting."""
    return state(pod, "running") is not None or bool(_container(pod).get("containerID"))


def has_ended(pod: Manifest) -> bool:
    return state(pod, "terminated") is not None or dig(pod, "status", "phase") == "Failed"


def was_restarted(pod: Manifest) -> bool:
    return bool(_container(pod).get("restartCount"))


def may_yet_be_explained(pod: Manifest) -> bool:
    """A kubelet that evicts a pod may show its container killed before it says why."""
    terminated = state(pod, "terminated") or {}
    return (
        terminated.get("exitCode") in _STOPPED
        and terminated.get("reason") != "OOMKilled"
        and dig(pod, "status", "phase") != "Failed"
        and not condition(pod, "DisruptionTarget")
    )


def is_leaving(pod: Manifest) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def placement(node: int, pod: Manifest) -> NodePlaced:
    digest = _container(pod).get("imageID", "").rpartition("@")[2]
    return NodePlaced(node, pod["spec"].get("nodeName", ""), digest)


def ending(node: int, pod: Manifest, deleted_because: str | None) -> NodeExited:
    """Of a pod that has ended, or that was deleted, in which case the workload may know why."""
    status, terminated = pod.get("status", {}), state(pod, "terminated")
    if terminated and terminated.get("reason") == "OOMKilled":
        return _out_of_memory(node, pod, terminated["exitCode"])
    if disruption := condition(pod, "DisruptionTarget"):
        made_room = _made_room(disruption) or _made_room(status)
        why = f"lost its pod: {words(disruption)}"
        return NodeExited(node, why, removed=True, preempted=made_room)
    if deleted_because is not None:
        return deleted(node, deleted_because)
    if status.get("reason"):  # evicted by its kubelet, refused by it, or past its deadline
        fix = _ONE_REPLICA if _REFUSED_REPLICAS.search(words(status)) else ""
        why = f"lost its pod: {words(status)}{fix}"
        return NodeExited(node, why, removed=True, preempted=_made_room(status))
    if not terminated or not has_started(pod):
        return NodeExited(
            node, f"could not start its container: {_failed_init(pod) or 'it failed'}"
        )
    if terminated.get("reason") in ("StartError", "ContainerCannotRun"):
        return NodeExited(node, f"could not start its container: {words(terminated)}")
    return exited(node, terminated["exitCode"])


def _made_room(said: Manifest) -> bool:
    return bool(_MADE_ROOM.fullmatch(said.get("reason") or ""))


def _out_of_memory(node: int, pod: Manifest, code: int) -> NodeExited:
    killed = exited(node, code, out_of_memory=True)
    if not (limit := dig(container_of(pod["spec"]), "resources", "limits", "memory")):
        return killed
    fix = f"its pod's limit is {limit}, with /dev/shm. Raise it with --resource memory=SIZE"
    return replace(killed, why=f"{killed.why}: {fix}")


def deleted(node: int, because: str) -> NodeExited:
    return NodeExited(node, ": ".join(filter(None, ["had its pod deleted", because])), removed=True)


def _failed_init(pod: Manifest) -> str:
    for each in dig(pod, "status", "initContainerStatuses") or []:
        if code := dig(each, "state", "terminated", "exitCode"):
            return f"the init container {each['name']} exited with code {code}"
    return ""

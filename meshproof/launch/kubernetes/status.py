"""What a pod's status says, in the cluster's own words. Pure."""

from meshproof.launch import exited
from meshproof.launch.kubernetes.pod import CONTAINER, Manifest
from meshproof.records import Exited, Placed

_NEVER_HEALS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")


def _container(pod: Manifest) -> Manifest:
    """Ours alone: a sidecar may outlive it."""
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def _state(pod: Manifest, name: str) -> Manifest | None:
    state: Manifest | None = _container(pod).get("state", {}).get(name)
    return state


def has_started(pod: Manifest) -> bool:
    return _state(pod, "running") is not None or _state(pod, "terminated") is not None


def placement(node: int, pod: Manifest) -> Placed:
    digest = _container(pod).get("imageID", "").rpartition("@")[2]
    return Placed(node, pod["spec"].get("nodeName", ""), digest)


def ending(node: int, pod: Manifest) -> Exited | None:
    status, terminated = pod.get("status", {}), _state(pod, "terminated")
    if not terminated and status.get("phase") != "Failed":
        return None
    for condition in status.get("conditions", []):
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            return Exited(node, f"lost its pod: {_words(condition)}", removed=True)
    if pod["metadata"].get("deletionTimestamp"):
        return deleted(node)
    if not terminated or status.get("reason"):
        return Exited(node, f"lost its pod: {_words(status)}", removed=True)
    if terminated.get("reason") == "StartError":
        return Exited(node, f"could not start its container: {_words(terminated)}")
    return exited(node, terminated["exitCode"], terminated.get("reason") == "OOMKilled")


def deleted(node: int) -> Exited:
    return Exited(node, "had its pod deleted", removed=True)


def why_waiting(pod: Manifest) -> str:
    if waiting := _state(pod, "waiting"):
        return _words(waiting)
    conditions = pod.get("status", {}).get("conditions", [])
    unmet = (condition for condition in conditions if condition["status"] == "False")
    return next(map(_words, unmet), "Pending")


def is_hopeless(pod: Manifest) -> bool:
    return (_state(pod, "waiting") or {}).get("reason") in _NEVER_HEALS


def _words(source: Manifest) -> str:
    return ": ".join(filter(None, [source.get("reason"), source.get("message")]))

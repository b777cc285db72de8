"""The one pod template. It passes `restricted` Pod Security."""

from collections.abc import Sequence
from typing import Any

from meshproof.errors import UsageError
from meshproof.launch import ENTRY_POINT, labels
from meshproof.launch.command import node_arguments
from meshproof.settings import Settings

Manifest = dict[str, Any]

CONTAINER = "meshproof"
PORT = 29500
USUAL_ACCELERATORS = 8

_RESOURCES = {"auto": "nvidia.com/gpu", "cuda": "nvidia.com/gpu", "xpu": "gpu.intel.com/i915"}
_NO_SIDECARS = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}


def for_cluster(settings: Settings) -> Settings:
    """The settings with what a pod must know beforehand. Raises UsageError."""
    if not settings.image:
        raise UsageError(
            "a cluster run needs --image. Make one that the nodes can pull with: "
            "meshproof build --tag REGISTRY/meshproof:TAG --push"
        )
    if settings.device == "cpu":
        return settings
    if settings.device not in _RESOURCES:
        raise UsageError(f"no Kubernetes resource is known for '{settings.device}' devices.")
    # Too many cannot be scheduled, which says so. Too few would pass with devices untested.
    ranks = settings.ranks_per_node or USUAL_ACCELERATORS
    return settings.model_copy(update={"ranks_per_node": ranks})


def field_variable(name: str, path: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def template(settings: Settings, run: str, address: str, variables: Sequence[Manifest]) -> Manifest:
    """`address` names node 0. `variables` give the pod its node rank and the run's token."""
    arguments = [*node_arguments(settings, run), f"--address={address}", f"--port={PORT}"]
    container = {
        "name": CONTAINER,
        "image": settings.image,
        "command": [ENTRY_POINT],
        "args": [_literal(argument) for argument in arguments],
        "env": [
            field_variable("MESHPROOF_NODE_NAME", "spec.nodeName"),
            *variables,
            *({"name": n, "value": _literal(v)} for n, v in settings.environment.items()),
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels(run)}}
    spec: Manifest = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        },
        "containers": [container],
        "volumes": [
            {"name": "tmp", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},  # the usual 64 MiB fail NCCL
        ],
    }
    if resource := _RESOURCES.get(settings.device):
        container["resources"] = {"limits": {resource: settings.ranks_per_node}}
        spec["tolerations"] = [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
    return {"metadata": {"labels": labels(run), "annotations": _NO_SIDECARS}, "spec": spec}


def _literal(text: str) -> str:
    """The kubelet expands `$(NAME)` in arguments and variables, and reads `$$` as `$`."""
    return text.replace("$", "$$")

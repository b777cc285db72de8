"""GPUs that a node does not offer whole: in MIG slices, as shared replicas, or not at all. Pure.

The labels are those of NVIDIA's feature discovery and GPU operator, and GKE's.
"""

from collections.abc import Mapping
from dataclasses import dataclass

WHOLE, RENAMED, SLICE = "nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-"

_GKE = "cloud.google.com/gke-"
_NO_MIG = ("all-disabled", "default")
_STRATEGIES = {"mps": "MPS"}


@dataclass(frozen=True)
class Offer:
    """What stands behind one resource of a node."""

    replicas: int = 1  # how many times each device is offered
    sharing: str = ""  # `time-slicing` or `MPS`
    sliced: bool = False  # each device is a MIG slice
    single: bool = False  # a pod can use only one device


def offer(resource: str, labels: Mapping[str, str], installed: Mapping[str, int]) -> Offer:
    """`installed` has the node's extended resources."""
    name = resource.removesuffix(".shared")
    if name != WHOLE and not name.startswith(SLICE):
        return Offer()
    sliced = name != WHOLE or bool(_uniform_slices(labels))
    on_gke = labels.get(f"{_GKE}gpu-sharing-strategy")
    times = labels.get(f"{_GKE}max-shared-clients-per-gpu" if on_gke else f"{name}.replicas", "")
    # Where the replicas have a name of their own, what is left under the plain one is not shared.
    plain = name == resource and installed.get(f"{name}.shared")
    if plain or not times.isdecimal() or int(times) < 2:
        return Offer(sliced=sliced, single=sliced)
    sharing = _STRATEGIES.get(on_gke or labels.get(f"{name}.sharing-strategy", ""), "time-slicing")
    # NCCL cannot join MIG slices. The plugins refuse a second replica under MPS, and on GKE.
    return Offer(int(times), sharing, sliced, sliced or sharing == "MPS" or bool(on_gke))


def mig_layout(labels: Mapping[str, str], installed: Mapping[str, int]) -> str:
    """Alike on nodes whose GPUs are cut alike, and empty if none is in MIG mode."""
    slices = [f"{n} {name}" for name, n in sorted(installed.items()) if name.startswith(SLICE)]
    # The label is only a wish, but it explains a node that offers nothing.
    wish = labels.get("nvidia.com/mig.config", _NO_MIG[0])
    unexplained = wish not in _NO_MIG and not installed.get(WHOLE) and not installed.get(RENAMED)
    return ", ".join(slices) or _uniform_slices(labels) or wish * unexplained


def plugin_is_off(labels: Mapping[str, str]) -> bool:
    """As for DRA or virtual machines, and while the operator upgrades the driver."""
    return labels.get("nvidia.com/gpu.deploy.device-plugin", "true") != "true"


def _uniform_slices(labels: Mapping[str, str]) -> str:
    """Their size, where slices are offered under the name of whole GPUs."""
    in_product = labels.get(f"{WHOLE}.product", "").partition("-MIG-")[2].removesuffix("-SHARED")
    return in_product or labels.get(f"{_GKE}gpu-partition-size", "")

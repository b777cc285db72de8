"""Which accelerators each pod asks for, and how many. None is left untested in silence. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meshproof.core.errors import UsageError
from meshproof.core.text import some_of
from meshproof.launchers.kubernetes.gpu_modes import RENAMED, WHOLE
from meshproof.launchers.kubernetes.nodes import Node
from meshproof.launchers.kubernetes.options import ClusterSettings
from meshproof.launchers.kubernetes.resources import Manifest, dig

USUAL_COUNT = 8
_BY_DEVICE = {
    "cuda": (WHOLE, "amd.com/gpu", RENAMED),
    "xpu": ("gpu.intel.com/i915", "gpu.intel.com/xe"),
}
KNOWN = tuple(resource for resources in _BY_DEVICE.values() for resource in resources)
CLAIMED = "the devices came by a claim, and the nodes may have more"

_GPU_CLAIM = re.compile(r"(?!.*(domain|imex|channel|nic|rdma)).*gpu")


@dataclass(frozen=True)
class Share:
    resource: str
    count: int  # of the resource, which for shared GPUs is more than the devices
    devices: int
    ranks: int
    caveat: str = ""  # for the verdict line


def candidates(settings: ClusterSettings) -> Sequence[str]:
    """The resources that may stand for the device, the likeliest first. Raises UsageError."""
    if settings.world.device == "cpu":
        return ()
    if settings.launcher.accelerator:
        return (settings.launcher.accelerator,)
    known = KNOWN if settings.world.device == "auto" else _BY_DEVICE.get(settings.world.device)
    if not known:
        raise UsageError(
            f"no Kubernetes resource is known for '{settings.world.device}' devices. "
            "Name it with --accelerator."
        )
    return [resource for resource in known if resource in settings.launcher.resources] or known


def sought(settings: ClusterSettings) -> str:
    """The candidates, for a message."""
    possible = candidates(settings)
    return " or ".join([each for each in possible if each != RENAMED] or possible)


def come_by_claim(settings: ClusterSettings, patch: Manifest, nodes: Sequence[Node] | None) -> bool:
    """Whether `--pod-patch` gets them by DRA. A claim may also be for NICs or an NVLink domain."""
    possible, options = candidates(settings), settings.launcher
    if not possible or options.accelerator or options.resources.keys() & set(possible):
        return False
    claims = dig(patch, "spec", "resourceClaims")
    if not claims or not isinstance(claims, list):
        return False
    names = (" ".join(map(str, each.values())) for each in claims if isinstance(each, dict))
    unlisted = bool(nodes) and not any(n.installed(r) for n in nodes or () for r in possible)
    return unlisted or any(map(_GPU_CLAIM.match, names))


def share(settings: ClusterSettings, nodes: Sequence[Node]) -> Share | None:
    """`nodes` are those that the pods may go to, or none where that is unknown."""
    if not (possible := candidates(settings)):
        return None
    offered = [each for each in possible if any(node.count(each) for node in nodes)]
    installed = [each for each in possible if any(node.installed(each) for node in nodes)]
    resource = (offered or installed or possible)[0]

    def size(node: Node) -> tuple[bool, int, int]:
        devices, offer = node.devices(resource), node.offer(resource)
        return devices == 1 or bool(devices and not offer.single), devices, -offer.replicas

    # The most, and with the unhealthy ones, so that no pod lands on a node that has more.
    largest = max(nodes, key=size, default=Node("", {}, {}))
    most, offer = largest.devices(resource), largest.offer(resource)
    given, ranks = settings.launcher.resources.get(resource), settings.world.ranks_per_node
    if given is not None and not (given.isdecimal() and int(given)):
        raise UsageError(f"--resource {resource} takes a whole number above 0.")
    # Only all replicas are sure to span several GPUs. Many a plugin gives a pod only one.
    everything = most * (1 if offer.single or most == 1 else offer.replicas)
    count = int(given or ranks or everything or USUAL_COUNT)
    gloo = settings.world.backend == "gloo"  # its ranks may share devices
    if ranks and not given and gloo:
        count = min(count, 1 if offer.single else most or count)
    devices = count
    if offer.sharing:  # more ranks than GPUs are for `can_give` to refuse
        devices = min(count, ranks if ranks and not gloo else most, ranks or most)
    caveats = [f"the nodes' {other} were not tested" for other in offered[1:]]
    if not most:
        caveats.append(f"{count} {resource} per node were tested, and the nodes may have more")
    elif devices < most:
        caveats.append(f"only {devices} {resource} per node were tested, of up to {most}")
    usable = [n for n in nodes if n.count(resource) >= count and n.can_give(resource, devices)]
    caveats += _untested_parts(usable, resource, count)
    return Share(resource, count, devices, ranks or devices, "; ".join(caveats))


def _untested_parts(nodes: Sequence[Node], resource: str, count: int) -> Iterator[str]:
    def lacks(node: Node) -> bool:
        return node.count(resource) < node.installed(resource)

    def shares(node: Node) -> bool:
        return bool(node.offer(resource).sharing) and count < node.installed(resource)

    for holds, what in (
        (lacks, f"had an unhealthy {resource}"),
        (lambda node: node.mig_layout, "had GPUs in MIG mode, which went untested as whole GPUs"),
        (shares, "had shared GPUs, which other pods may have slowed"),
    ):
        if names := [node.name for node in filter(holds, nodes)]:
            yield f"{some_of(names, 3)} {what}"

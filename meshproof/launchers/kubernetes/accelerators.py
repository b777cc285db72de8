"""Which accelerators each pod asks for, and how many. None is left untested in silence. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshproof.core.errors import UsageError
from meshproof.core.text import some_of
from meshproof.launchers.kubernetes.nodes import Node
from meshproof.launchers.kubernetes.options import ClusterSettings

USUAL_COUNT = 8
_BY_DEVICE = {
    "cuda": ("nvidia.com/gpu", "amd.com/gpu"),
    "xpu": ("gpu.intel.com/i915", "gpu.intel.com/xe"),
}
KNOWN = tuple(resource for resources in _BY_DEVICE.values() for resource in resources)


@dataclass(frozen=True)
class Share:
    resource: str
    count: int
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


def share(settings: ClusterSettings, nodes: Sequence[Node]) -> Share | None:
    """`nodes` are those that the pods may go to, or none where that is unknown."""
    if not (possible := candidates(settings)):
        return None
    offered = [each for each in possible if any(node.count(each) for node in nodes)]
    resource = (offered or possible)[0]
    # The most, and with the unhealthy ones, so that no pod lands on a node that has more.
    most = max((node.installed(resource) for node in nodes), default=0)
    given = settings.launcher.resources.get(resource)
    if given is not None and not (given.isdecimal() and int(given)):
        raise UsageError(f"--resource {resource} takes a whole number above 0.")
    count = int(given or settings.world.ranks_per_node or most or USUAL_COUNT)
    if not given and settings.world.backend == "gloo":  # its ranks may share devices
        count = min(count, most or count)
    caveats = [f"the nodes' {other} were not tested" for other in offered[1:]]
    if not most:
        caveats.append(f"{count} {resource} per node were tested, and the nodes may have more")
    elif count < most:
        caveats.append(f"only {count} {resource} per node were tested, of up to {most}")
    lacking = [
        node.name for node in nodes if count <= node.count(resource) < node.installed(resource)
    ]
    if lacking:
        caveats.append(f"{some_of(lacking, 3)} had an unhealthy {resource}")
    return Share(resource, count, settings.world.ranks_per_node or count, "; ".join(caveats))

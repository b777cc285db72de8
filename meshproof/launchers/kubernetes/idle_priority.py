"""The priority class of `--idle`. A pod can give way, and renounce preempting, only by a class."""

from meshproof.core.errors import UsageError
from meshproof.launchers.kubernetes import kinds, occupancy
from meshproof.launchers.kubernetes.cluster import Cluster, unless_refused
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import PRIORITY_CLASSES

SHIPPED = "meshproof-idle"

_APPLY = "k8s/idle-priority.yaml"
_USUAL = f"the pods had the usual priority, so other work waited for them: apply {_APPLY}"


def choose(cluster: Cluster, request: Request) -> tuple[str | None, str]:
    """The value for `--priority-class`, and a caveat. Raises UsageError."""
    spec = kinds.pod_template(request)["spec"]
    if own := spec.get("priorityClassName"):
        if 0 < occupancy.preempts_below(cluster, spec) < occupancy.UNKNOWN:
            raise UsageError(
                f"--idle never preempts, and the priority class {own} would. "
                f"Leave it out, and apply {_APPLY}."
            )
        return request.options.priority_class, ""
    with unless_refused():
        return (SHIPPED, "") if cluster.find(PRIORITY_CLASSES, SHIPPED) else (None, _USUAL)
    return None, f"{_USUAL}, and give --priority-class {SHIPPED}"

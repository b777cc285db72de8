"""Whether a workload has had other pods before those that `attach` finds. Pure.

A runner that was there saw the first pods go. One that comes later must not take a second
attempt's pass for the run's.
"""

from collections.abc import Sequence

from meshproof.launchers.kubernetes.resources import Manifest, dig
from meshproof.launchers.kubernetes.workload import Kind

_ADMITTED_ONCE = 2  # the generation of a workload that was made suspended, and then resumed
_POD_CREATED = ("SuccessfulCreate", "SuccessfulCreatePod")


def sign_of_an_earlier(kind: Kind, workload: Manifest, events: Sequence[Manifest]) -> str:
    """`events` are the workload's own. They expire, so they are not the only evidence."""
    created = sum(each.get("count") or 1 for each in events if _tells_of_a_new_pod(each))
    if created > kind.nodes(workload):
        return f"the {kind.name} has made {created} pods in place of {kind.nodes(workload)}"
    conditions = {each["type"] for each in dig(workload, "status", "conditions") or []}
    if "Suspended" in conditions and workload["metadata"].get("generation", 1) > _ADMITTED_ONCE:
        return f"the {kind.name} was suspended after its admission, as when a queue preempts it"
    return ""


def _tells_of_a_new_pod(event: Manifest) -> bool:
    return event.get("reason") in _POD_CREATED and "Created pod" in event.get("message", "")

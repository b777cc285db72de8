"""Why pods have not started, whether that can heal, and the fix. Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from meshproof.launch.kubernetes.resources import Manifest, condition, dig, words

NO_OPERATOR = "no operator has taken it up"
FULL_QUOTA = "exceeded quota"

_PULL = r"(ErrImagePull|ImagePullBackOff|Failed to pull image).*"
_OTHER_PROCESSOR = _PULL + r"(no match for platform|no matching manifest|no image found in)"
_NO_SUCH_IMAGE = _PULL + r"((failed to resolve|manifest for).*not found|(manifest|name) unknown)"
_NO_ACCESS = _PULL + r"(denied|unauthorized|authentication required|401 Unauth|403 Forbidden)"
_NO_REGISTRY = _PULL + r"(dial (tcp|udp)|x509|HTTP response to HTTPS|not found)"
_PULLS_BEFORE_GIVING_UP = 3

# The first that matches holds: what the cluster says, whether waiting is useless, and the fix.
_CAUSES = (
    (_OTHER_PROCESSOR, True, "Build the image for the nodes' processor, with --platform."),
    (_NO_ACCESS, True, "Check --image, and give a private registry's --pull-secret."),
    (_NO_SUCH_IMAGE, True, "Check --image, and that it was pushed."),
    (r"InvalidImageName|ErrImageNeverPull", True, "Check --image."),
    (_NO_REGISTRY, False, "Check --image, and that the nodes can reach its registry."),
    (r"CreateContainerConfigError(?!.*timed out)", True, "Mend --pod-patch or the image."),
    (FULL_QUOTA, False, "Free or raise the quota, or ask for less."),
    (r"failed quota.*must specify", True, "Give them with --resource."),
    (r"violates PodSecurity", True, "Drop what it names, or use a namespace that allows it."),
    (r'status unknown for quota|serviceaccount "default" not found', False, ""),  # both are new
    (r"FailedCreate.*(is forbidden|is invalid|denied the request)", True, ""),
    (r'persistentvolumeclaim "[^"]*" not found', True, "Check --shared-dir."),
    (
        r"Insufficient \S+/",
        False,
        "Free some, or ask for what the nodes have with --ranks-per-node, --accelerator "
        "or --device cpu.",
    ),
    (r"untolerated taint", False, "Add --tolerate, or lower --nodes."),
    (r"anti-affinity", False, "Each pod needs a node of its own: lower --nodes."),
    (r"node affinity|NodeAffinity", False, "Check --node and --selector."),
    (NO_OPERATOR, False, "Start Kubeflow's training operator, or use --kind job."),
)


@dataclass(frozen=True)
class Cause:
    why: str
    hopeless: bool = False
    fix: str = ""


def cause(why: str, failures: int = 1) -> Cause:
    """`failures` is how often the cluster has tried."""
    for pattern, hopeless, fix in _CAUSES:
        if re.search(pattern, why, re.DOTALL):
            given_up = pattern == _NO_REGISTRY and failures >= _PULLS_BEFORE_GIVING_UP
            return Cause(why, hopeless or given_up, fix)
    return Cause(why)


def of_status(pod: Manifest) -> str:
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    if waiting := next(filter(None, (dig(each, "state", "waiting") for each in containers)), None):
        return words(waiting)
    if unscheduled := condition(pod, "PodScheduled", status="False"):
        # What follows says only that preemption would not help.
        return re.split(r",? (?:no new claims|preemption:)", words(unscheduled))[0]
    return "Pending"


def most_telling(pods: Sequence[Manifest]) -> Manifest:
    """One that is in trouble, and of those one whose state is the commonest."""
    states = [of_status(pod) for pod in pods]
    counts = Counter(states)
    causes = {state: cause(state) for state in counts}

    def weight(state: str) -> tuple[bool, bool, int]:
        return causes[state].hopeless, " " in state, counts[state]  # a bare reason is routine

    return pods[states.index(max(counts, key=weight))]


def of_pod(pod: Manifest, events: Sequence[Manifest]) -> Cause:
    why = of_status(pod)
    if "ImagePull" in why:  # between attempts, the status may say only that it backs off
        pull = latest([each for each in events if "Failed to pull" in each.get("message", "")])
        return cause(pull["message"], pull.get("count") or 1) if pull else cause(why)
    if " " not in why and pod["spec"].get("nodeName"):
        told = latest([each for each in events if _explains_a_slow_start(each)])
        return cause(f"{why}: {told.get('message', '')}" if told else why)
    return cause(why)


def _explains_a_slow_start(event: Manifest) -> bool:
    reason = event.get("reason")
    return reason == "Pulling" or (event.get("type") == "Warning" and reason != "FailedScheduling")


def of_workload(events: Sequence[Manifest]) -> Cause | None:
    """Why its controller cannot create pods."""
    refusal = latest([each for each in events if each.get("reason", "").startswith("FailedCreate")])
    # Each attempt names another pod, and would be shown as news.
    return cause(re.sub(r'(?i)pods? "[^"]*"', "the pod", words(refusal))) if refusal else None


def latest(events: Sequence[Manifest]) -> Manifest | None:
    def when(event: Manifest) -> str:
        return event.get("lastTimestamp") or event.get("eventTime") or ""

    return max(reversed(events), key=when, default=None)


def is_gated(pod: Manifest) -> bool:
    return of_status(pod).startswith("SchedulingGated")

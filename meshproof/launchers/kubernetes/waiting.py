"""Why pods have not started, whether that can heal, and the fix. Pure."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshproof.launchers.kubernetes.nodes import HOSTNAME
from meshproof.launchers.kubernetes.pod import CHECKS_VOLUME
from meshproof.launchers.kubernetes.resources import Manifest, condition, dig, words

FULL_QUOTA = "exceeded quota"
ALLOW_LOCKING = (
    "--lock-memory needs a namespace that allows root with IPC_LOCK "
    "(pod-security.kubernetes.io/enforce=privileged). Use one, or leave the option out and set "
    "LimitMEMLOCK=infinity in the container runtime's systemd unit."
)
FILL_THE_NODES = (
    "Ask for more than half of each node's accelerators, or of its CPUs with --resource cpu=N."
)

_PULL = r"(ErrImagePull|ImagePullBackOff|Failed to pull image).*"
_OTHER_PROCESSOR = _PULL + r"(no match for platform|no matching manifest|no image found in)"
_NO_SUCH_IMAGE = _PULL + r"((failed to resolve|manifest for).*not found|(manifest|name) unknown)"
_NO_ACCESS = _PULL + r"(?<!permission )(denied|unauthorized|authentication required|40[13] [UF])"
_BAD_REGISTRY = _PULL + r"(no such host|x509|HTTP response to HTTPS)"
_NO_REGISTRY = _PULL + r"dial (tcp|udp)"
_HICCUP = (
    r"(?i)timed out|[ /]timeout|deadline exceeded|connection re(fused|set)|too ?many ?requests"
    r"|rate (limit|exceeded)|unexpected EOF|\b50[0-4] [a-z]|not yet ready|failed calling webhook"
    r"|etcdserver|Operation cannot be fulfilled|status unknown for quota"
    r'|serviceaccount "default" not found'  # in a namespace that is new
)
_TAKEN = r"^Unschedulable: .*(Insufficient |Too many pods|were unschedulable)"
_CHECK_PLACEMENT = "Check --node and --selector."
_AT_ONCE, _NEVER = 1, math.inf
_MOUNTS_UNSAID = 5  # the kubelet makes so many attempts in about ten seconds

# The first that matches holds: what the cluster says, at which failure to give up, and the fix.
_CAUSES = (
    (_OTHER_PROCESSOR, _AT_ONCE, "Build the image for the nodes' processor, with --platform."),
    (_NO_SUCH_IMAGE, _AT_ONCE, "Check --image, and that it was pushed."),
    (_NO_ACCESS, 2, "Check --image, and give a private registry's --pull-secret."),
    (r"InvalidImageName|ErrImageNeverPull", _AT_ONCE, "Check --image."),
    (_BAD_REGISTRY, 3, "Check --image, and that the nodes can reach its registry."),
    (_NO_REGISTRY, _NEVER, "Check --image, and that the nodes can reach its registry."),
    (r'ConfigError.*secret "[^"]*" not found', _AT_ONCE, "Check --env-from-secret."),
    (
        r"ConfigError.*(not found|couldn't find key|runAsNonRoot|non-root)",
        _AT_ONCE,
        "Mend --pod-patch or the image.",
    ),
    (FULL_QUOTA, _NEVER, "Free or raise the quota, or ask for less."),
    (r"failed quota.*must specify", _AT_ONCE, "Give them with --resource."),
    (r"(PodSecurity|is forbidden|denied (the )?request).*IPC_LOCK", _AT_ONCE, ALLOW_LOCKING),
    (r"violates? PodSecurity", _AT_ONCE, "Drop what it names, or use a namespace that allows it."),
    (r"FailedCreate.*(is forbidden|is invalid|denied (the )?request)", _AT_ONCE, ""),
    (r'persistentvolumeclaim "[^"]*" not found', _AT_ONCE, "Check --shared-dir."),
    (
        r"Insufficient \S+/",
        _NEVER,
        "Free some, or ask for what the nodes have with --ranks-per-node, --accelerator "
        "or --device cpu.",
    ),
    (r"untolerated taint", _NEVER, "Add --tolerate, or lower --nodes."),
    (r"anti-affinity", _NEVER, "Each pod needs a node of its own: lower --nodes."),
    (r"node affinity|NodeAffinity", _NEVER, _CHECK_PLACEMENT),
)


@dataclass(frozen=True)
class Cause:
    why: str
    hopeless: bool = False
    fix: str = ""
    quota_full: bool = False
    no_operator: bool = False

    @property
    def nodes_taken(self) -> bool:
        """By other pods, or by a cordon."""
        return bool(re.search(_TAKEN, self.why))


def cause(why: str, failures: int = 1) -> Cause:
    """`failures` is how often the cluster has tried."""
    quota_full = FULL_QUOTA in why
    for pattern, last, fix in _CAUSES:
        if re.search(pattern, why, re.DOTALL):
            return Cause(why, failures >= last and not re.search(_HICCUP, why), fix, quota_full)
    return Cause(why)


@dataclass(frozen=True)
class _Status:
    reason: str
    message: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.reason, self.message]))


def _status(pod: Manifest) -> _Status:
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    if waiting := next(filter(None, (dig(each, "state", "waiting") for each in containers)), None):
        return _Status(waiting.get("reason") or "", waiting.get("message") or "")
    if unscheduled := condition(pod, "PodScheduled", status="False"):
        # What follows says only that preemption would not help.
        said = re.split(r",? (?:no new claims|preemption:)", unscheduled.get("message") or "")[0]
        return _Status(unscheduled.get("reason") or "", said)
    return _Status("Pending")


def of_status(pod: Manifest) -> str:
    return str(_status(pod))


def most_telling(pods: Sequence[Manifest]) -> Manifest:
    """One that is in trouble, and of those one whose state is the commonest."""
    states = [_status(pod) for pod in pods]
    counts = Counter(states)

    def weight(state: _Status) -> tuple[bool, bool, int]:
        # A bare reason is routine.
        return cause(str(state)).hopeless, bool(state.message), counts[state]

    return pods[states.index(max(counts, key=weight))]


def of_pod(pod: Manifest, events: Sequence[Manifest], pulled_elsewhere: bool = False) -> Cause:
    status = _status(pod)
    why = str(status)
    if "ImagePull" in status.reason:  # between attempts, the status may say only that it backs off
        pulls = [each for each in events if "Failed to pull" in each.get("message", "")]
        failures = sum(each.get("count") or 1 for each in pulls)
        found = cause(last["message"], failures) if (last := latest(pulls)) else cause(why)
        # An image that another pod runs is there, whatever a mirror of the registry says just now.
        if pulled_elsewhere and not re.search(_OTHER_PROCESSOR, found.why, re.DOTALL):
            return replace(found, hopeless=False)
        return found
    if not status.message and pod["spec"].get("nodeName"):
        told = latest([each for each in events if _explains_a_slow_start(each)])
        return cause(f"{why}: {told.get('message', '')}" if told else why)
    return cause(why)


def after_kueue(pod: Manifest, found: Cause) -> Cause:
    """Kueue's choice of a flavor, and maybe of a node, is in the pod's selector for good."""
    host = dig(pod, "spec", "nodeSelector", HOSTNAME)
    if host and "anti-affinity" in found.why:
        why = f"Kueue has assigned {host} to several pods, and each needs a node of its own"
        return Cause(why, hopeless=True, fix=FILL_THE_NODES)
    if found.fix == _CHECK_PLACEMENT:
        fix = (
            "If Kueue chose a flavor of other nodes, add a --selector with the right one's labels."
        )
        return replace(found, fix=f"{found.fix} {fix}")
    return found


def _explains_a_slow_start(event: Manifest) -> bool:
    reason = event.get("reason")
    if reason == "FailedMount" and f'"{CHECKS_VOLUME}"' in event.get("message", ""):
        # The workload owns that ConfigMap, so a pod can come a moment before it.
        return bool((event.get("count") or 1) > _MOUNTS_UNSAID)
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
    return _status(pod).reason == "SchedulingGated"

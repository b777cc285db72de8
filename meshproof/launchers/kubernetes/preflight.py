"""Whether a run can start, and what is in the way. Nothing is created."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from http import HTTPStatus

from meshproof.core.errors import LaunchError
from meshproof.launchers.interface import Finding, Outage, QuotaFull, State
from meshproof.launchers.kubernetes import findings, kinds, kueue, occupancy, quotas, waiting
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.node_listing import NodeListing
from meshproof.launchers.kubernetes.resources import (
    ACCESS_REVIEWS,
    COMPANIONS,
    EVENTS,
    NAMESPACES,
    POD_LOGS,
    PODS,
    QUOTAS,
    Manifest,
    Resource,
    condition,
    dig,
    words,
)
from meshproof.launchers.kubernetes.workload import QUEUE_LABEL

NO_IMAGE = "meshproof:none-given"  # stands in for --image

_BY_POLICY = re.compile(r"denied (the )?request|image policy", re.IGNORECASE)
_GRANT = "Apply k8s/rbac.yaml in that namespace, and bind its Role to yourself."
_ENFORCED = "pod-security.kubernetes.io/enforce"

Check = Callable[[Cluster, NodeListing], Finding | None]


def needed_rights(kind: str, checks: bool) -> list[tuple[str, Resource]]:
    made = [kinds.KINDS[kind].resource, *kinds.KINDS[kind].owns(checks)]
    return [
        *((verb, resource) for resource in made for verb in ("create", "list", "delete")),
        *(("list", PODS), ("watch", PODS), ("get", POD_LOGS)),
    ]


def require(checks: Iterable[Check], cluster: Cluster, listing: NodeListing) -> None:
    """Raises LaunchError for the first that is in the way."""
    for check in checks:
        finding = check(cluster, listing)
        if finding and finding.state is State.BLOCKED:
            raise (QuotaFull if check is _quota else LaunchError)(f"{finding.text}. {finding.fix}")


def examine(cluster: Cluster, listing: NodeListing) -> Iterator[Finding]:
    for check in (*CHEAP, _workload_admission, _kueue_admission, _pod_admission):
        if finding := check(cluster, listing):
            yield finding
        if check is _nodes:
            yield from _of_the_nodes(cluster, listing)


def _refused(error: ApiError) -> ApiError:
    """An outage ends the preflight. Any other error is an answer."""
    if isinstance(error, Outage) and "webhook" not in error.why:
        raise error
    return error


def may(cluster: Cluster, verb: str, resource: Resource) -> bool:
    plural, _, subresource = resource.plural.partition("/")
    namespace = cluster.namespace if resource.namespaced else ""
    asked = {"namespace": namespace, "verb": verb, "group": resource.group}
    review = {
        "apiVersion": ACCESS_REVIEWS.version,
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked | {"resource": plural, "subresource": subresource}},
    }
    return bool(cluster.create(ACCESS_REVIEWS, review)[0]["status"]["allowed"])


def _rights(cluster: Cluster, listing: NodeListing) -> Finding:
    try:
        rights = needed_rights(listing.request.options.kind, bool(listing.request.checks))
        missing = [f"{verb} {r.plural}" for verb, r in rights if not may(cluster, verb, r)]
        sees_events = may(cluster, "list", EVENTS)
    except ApiError as error:
        state = State.BLOCKED if "system:anonymous" in _refused(error).why else State.UNKNOWN
        return Finding("rights", state, error.why)
    if missing:
        text = f"missing rights in {cluster.namespace}: you are forbidden to {', '.join(missing)}"
        return Finding("rights", State.BLOCKED, text, _GRANT)
    if not sees_events:
        text = "you may not list events, so a run can say less of why its pods wait"
        return Finding("rights", State.WARNING, text, _GRANT)
    return Finding("rights", State.OK, f"all that a run needs in {cluster.namespace}")


def _operator(cluster: Cluster, listing: NodeListing) -> Finding:
    kind = kinds.KINDS[listing.request.options.kind]
    if not kind.operator:
        return Finding("operator", State.OK, f"a {kind.name} needs none")
    try:
        served = cluster.get(f"look for {kind.resource.version}", kind.resource.root)["resources"]
    except ApiError as error:
        if _refused(error).status != HTTPStatus.NOT_FOUND:
            return Finding("operator", State.UNKNOWN, error.why)
        served = []
    if any(each["name"] == kind.resource.plural for each in served):
        text = f"the cluster knows {kind.name}; only a run shows that its operator is up"
        return Finding("operator", State.OK, text)
    text = f"this cluster has no {kind.name} ({kind.resource.version}): the operator is missing"
    return Finding("operator", State.BLOCKED, text, kind.operator.if_missing)


def _queue(cluster: Cluster, listing: NodeListing) -> Finding | None:
    if not (name := listing.request.options.queue):
        return None
    try:
        found = kueue.Kueue(cluster).local_queue(name)
    except ApiError as error:
        if _refused(error).status != HTTPStatus.NOT_FOUND:
            return Finding("queue", State.UNKNOWN, "Kueue is there; you may not list its queues")
        text = f"nothing would admit the run from the queue {name}: Kueue is not installed"
        return Finding("queue", State.BLOCKED, text, "Leave out --queue.")
    if found and (stopped := condition(found, "Active", status="False")):
        text = f"the LocalQueue {name} admits nothing just now: {words(stopped)}"
        return Finding("queue", State.WARNING, text, "The run will wait, up to --queue-timeout.")
    if found:
        return Finding("queue", State.OK, f"the LocalQueue {name} exists")
    text = f"there is no LocalQueue {name} in {cluster.namespace}"
    return Finding("queue", State.BLOCKED, text, "`kubectl get localqueues` lists them.")


def _security(cluster: Cluster, listing: NodeListing) -> Finding | None:
    """By the label: Pod Security does not look into a PyTorchJob, and only warns of a Job."""
    if not listing.request.options.lock_memory:
        return None
    try:
        level = _enforced_level(cluster)
    except ApiError as error:
        return Finding("security", State.UNKNOWN, _refused(error).why, _GRANT)
    if level in ("baseline", "restricted"):
        text = f"{cluster.namespace} enforces {level} Pod Security, which refuses these pods"
        return Finding("security", State.BLOCKED, text, waiting.ALLOW_LOCKING)
    return Finding("security", State.OK, f"no label of {cluster.namespace} forbids --lock-memory")


def _enforced_level(cluster: Cluster) -> str:
    namespace = cluster.get("read the namespace", f"{NAMESPACES.path(None)}/{cluster.namespace}")
    return str(dig(namespace, "metadata", "labels", _ENFORCED) or "")


def _nodes(_: Cluster, listing: NodeListing) -> Finding:
    return findings.of_nodes(listing)


def _quota(cluster: Cluster, listing: NodeListing) -> Finding:
    try:
        return quotas.of_quotas(listing, cluster.items(QUOTAS))
    except ApiError as error:
        return Finding("quota", State.UNKNOWN, _refused(error).why, _GRANT)


def _flavors(_: Cluster, listing: NodeListing) -> Finding | None:
    return findings.of_flavors(listing)


def _of_the_nodes(cluster: Cluster, listing: NodeListing) -> Iterator[Finding]:
    """What a run does not stop to ask."""
    enough = findings.of_nodes(listing).state is not State.BLOCKED
    contended = enough and occupancy.can_be_busy(listing)
    others = occupancy.holders(cluster) if contended and listing.nodes is not None else None
    below = occupancy.preempts_below(cluster, listing.spec) if others else occupancy.NONE
    waits = listing.request.options.queue
    busy = [] if waits else occupancy.busy(listing, others or (), below)
    yield from findings.of_left_out(listing, busy)
    yield from findings.of_conditions(listing)
    if others is not None:
        yield findings.of_free_nodes(listing, others, below)
    elif contended:
        text = "you may not list nodes and everyone's pods"
        yield Finding("free", State.UNKNOWN, text, findings.GRANT_NODES)


def _kueue_admission(cluster: Cluster, listing: NodeListing) -> Finding | None:
    """Kueue's webhook suspends what Kueue manages. It may be off, so this blocks nothing."""
    queue, request = _queue(cluster, listing), listing.request
    if not queue or queue.state is State.BLOCKED:
        return None
    kind = kinds.KINDS[request.options.kind]
    unsuspended = kinds.manifests(replace(request, settings=request.settings.updated(queue=None)))[
        0
    ]
    unsuspended["metadata"]["labels"][QUEUE_LABEL] = request.options.queue
    try:
        if kind.is_suspended(cluster.create(kind.resource, unsuspended, dry_run=True)[0]):
            return None
    except ApiError as error:
        _refused(error)  # the check of admission tells of it
        return None
    text = f"Kueue's webhook passes over a {kind.name} here, so Kueue may never admit it"
    return Finding("kueue", State.WARNING, text, kueue.NOT_MANAGED)


def _dry_run(
    cluster: Cluster, listing: NodeListing, check: str, resource: Resource, manifest: Manifest
) -> Finding:
    kind = manifest["kind"]
    try:
        if not may(cluster, "create", resource):
            return Finding(check, State.UNKNOWN, f"a dry run needs the right to create a {kind}")
    except ApiError as error:
        return Finding(check, State.UNKNOWN, _refused(error).why)
    try:
        created, warnings = cluster.create(resource, manifest, dry_run=True)
    except ApiError as error:
        if _refused(error).status == HTTPStatus.NOT_FOUND and "namespaces" not in error.why:
            return Finding(check, State.UNKNOWN, f"this cluster has no {kind}")
        if listing.request.options.image == NO_IMAGE and _BY_POLICY.search(error.why):
            text = f"a policy refuses it, perhaps only for lack of a real image: {error.why}"
            return Finding(check, State.UNKNOWN, text, "Add --image.")
        fix = waiting.cause(error.why).fix or "Mend what the server names."
        return Finding(check, State.BLOCKED, error.why, fix)
    if flaw := next((k.flaw(created) for k in kinds.KINDS.values() if k.name == kind), ""):
        return Finding(check, State.BLOCKED, flaw)
    if warnings:
        return Finding(check, State.WARNING, "; ".join(warnings))
    return Finding(check, State.OK, f"the server takes the {kind} in a dry run")


def _workload_admission(cluster: Cluster, listing: NodeListing) -> Finding:
    workload, *companions = kinds.manifests(listing.request)
    resource = kinds.KINDS[listing.request.options.kind].resource
    finding = _dry_run(cluster, listing, "admission", resource, workload)
    if finding.state is State.WARNING and _is_enforced(cluster, finding.text):
        fix = waiting.cause(finding.text).fix
        return Finding(finding.check, State.BLOCKED, finding.text, fix)
    others = (
        _dry_run(cluster, listing, "admission", COMPANIONS[each["kind"]], each)
        for each in companions
    )
    return next((each for each in (finding, *others) if each.state is State.BLOCKED), finding)


def _is_enforced(cluster: Cluster, warning: str) -> bool:
    """Of a workload, Pod Security only warns. Its pods are refused if that level is enforced."""
    try:
        return f'PodSecurity "{_enforced_level(cluster)}:' in warning
    except ApiError:
        return False


def _pod_admission(cluster: Cluster, listing: NodeListing) -> Finding:
    """Webhooks, limit ranges and missing classes judge pods, and pass the workload unseen."""
    template = kinds.pod_template(listing.request)
    metadata = template["metadata"] | {"generateName": f"{listing.request.run}-"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return _dry_run(cluster, listing, "pods", PODS, pod)


OF_ACCESS: tuple[Check, ...] = (_operator, _rights, _queue, _security)  # alike on any nodes
OF_CAPACITY: tuple[Check, ...] = (_nodes, _flavors, _quota)
CHEAP = (*OF_ACCESS, *OF_CAPACITY)  # their cost does not grow with the cluster's pods

"""Whether a run fits: on the nodes, and under the quotas. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from meshproof.core.text import counted, some_of
from meshproof.launchers.interface import Finding, State
from meshproof.launchers.kubernetes import accelerators, conditions
from meshproof.launchers.kubernetes.node_listing import NodeListing
from meshproof.launchers.kubernetes.nodes import Node, Obstacle, Reason
from meshproof.launchers.kubernetes.resources import Manifest, dig

_IF_AUTOSCALED = "If an autoscaler adds the nodes, add --skip-preflight."
GRANT_NODES = "To have it checked, bind the ClusterRole in k8s/node-reader.yaml."

Amounts = Mapping[str, Decimal]


def _amount(quantity: object) -> Decimal:
    try:
        return Decimal(parse_quantity(str(quantity)))
    except (ValueError, ArithmeticError):
        return Decimal(0)  # the server will refuse it, in better words


def requested(spec: Manifest, of: str = "requests") -> Amounts:
    """What a pod's containers ask for together. A limit is a request too, unless one is given."""
    total: dict[str, Decimal] = {}
    for container in spec.get("containers") or []:
        given = {**(dig(container, "resources", "limits") or {})}
        given |= dig(container, "resources", of) or {}
        for name, quantity in given.items():
            total[name] = total.get(name, Decimal(0)) + _amount(quantity)
    return total


def unfit(node: Node, listing: NodeListing) -> Obstacle | None:
    """The node's kind is told before its state: no toleration helps one that is too small."""
    for name, amount in requested(listing.spec).items():
        if (offered := _amount(node.offers.get(name, 0))) < amount:
            if "/" in name and node.installed(name) >= amount:
                return Obstacle(Reason.UNHEALTHY, name)
            return Obstacle(Reason.TOO_LITTLE if offered else Reason.NONE, name)
    return node.obstacle(listing.tolerations)


def fitting(listing: NodeListing) -> list[Node]:
    return [node for node in listing.nodes or () if not unfit(node, listing)]


def of_nodes(listing: NodeListing) -> Finding:
    settings, share = listing.request.settings, listing.request.share
    if listing.nodes is None:
        assumed = f", so each pod asks for {share.count} {share.resource}" if share else ""
        return Finding("nodes", State.UNKNOWN, f"you may not list nodes{assumed}", GRANT_NODES)
    each = f", with {share.count} {share.resource} each" if share else ""
    fit, needed = len(fitting(listing)), settings.world.nodes
    if fit >= needed:
        return Finding("nodes", State.OK, f"{fit} can take a pod{each}; {needed} needed")
    if share and listing.nodes and not any(node.count(share.resource) for node in listing.nodes):
        sought = " or ".join(accelerators.candidates(settings))
        fix = "Check the device plugin, name another --accelerator, or use --device cpu."
        text = f"none of the {counted(len(listing.nodes), 'matching node')} offers {sought}"
        return Finding("nodes", State.BLOCKED, text, f"{fix} {_IF_AUTOSCALED}")
    obstacles: dict[Obstacle, list[str]] = {}
    for node in listing.nodes:
        if obstacle := unfit(node, listing):
            obstacles.setdefault(obstacle, []).append(node.name)
    left_out = {obstacle.told("with"): names for obstacle, names in obstacles.items()}
    if unknown := sorted(set(settings.launcher.node) - {node.name for node in listing.nodes}):
        left_out["unknown or not selected"] = unknown
    causes = "".join(f"; {why}: {some_of(names, 3)}" for why, names in left_out.items())
    text = f"too few nodes: {fit} can take a pod{each}, and {needed} needed{causes}"
    taints = [each.subject for each in obstacles if each.reason is Reason.TAINTED]
    fixes = [f"add --tolerate {taints[0]}"] if taints else []
    if share and Obstacle(Reason.TOO_LITTLE, share.resource) in obstacles:
        fixes.append("lower --ranks-per-node")
    if share and Obstacle(Reason.UNHEALTHY, share.resource) in obstacles:
        fixes.append("mend those devices, or test the others with a lower --ranks-per-node")
    if settings.launcher.node or settings.launcher.selector:
        fixes.append("check --node and --selector")
    fix = ", or ".join(["Lower --nodes", *fixes] if fit else fixes or ["ask for less"])
    return Finding("nodes", State.BLOCKED, text, f"{fix[0].upper()}{fix[1:]}. {_IF_AUTOSCALED}")


def of_conditions(listing: NodeListing) -> list[Finding]:
    """They block nothing: the user may be testing that very node."""
    if listing.nodes is None:
        return [Finding("conditions", State.UNKNOWN, "you may not list nodes", GRANT_NODES)]
    share = listing.request.share
    by_node = {
        node.name: node.complaints
        for node in listing.nodes
        if not share or node.installed(share.resource) or node.sickness
    }
    if not (lines := conditions.summary(by_node)):
        return [Finding("conditions", State.OK, "the cluster reports no fault of these nodes")]
    found = [Finding("conditions", State.WARNING, f"the cluster reports {each}") for each in lines]
    fix = "See `kubectl describe node`. Mend them, or choose others with --node or --selector."
    return [*found[:-1], replace(found[-1], fix=fix)]


def busy(listing: NodeListing, running: Iterable[Manifest]) -> list[str]:
    """The fitting nodes that are full. `running` are the specs of every pod that holds some."""
    wanted = requested(listing.spec)
    taken: Counter[tuple[str, str]] = Counter()
    for spec in running:
        for name, amount in requested(spec).items():
            taken[spec.get("nodeName", ""), name] += amount  # type: ignore[assignment]
    return [
        node.name
        for node in fitting(listing)
        if any(_amount(node.offers[n]) - taken[node.name, n] < a for n, a in wanted.items() if a)
    ]


def of_free_nodes(listing: NodeListing, running: Iterable[Manifest]) -> Finding:
    settings, nodes, used = listing.request.settings, fitting(listing), busy(listing, running)
    text = f"{len(nodes) - len(used)} of {counted(len(nodes), 'node')} free"
    text += f"; other pods use {some_of(used)}" if used else ""
    if len(nodes) - len(used) >= settings.world.nodes:
        return Finding("free", State.OK, text)
    if settings.launcher.queue or listing.spec.get("priorityClassName"):
        return Finding("free", State.WARNING, text, "The run will wait, or preempt them.")
    return Finding("free", State.BLOCKED, text, "Wait for those pods, or lower --nodes.")


@dataclass(frozen=True)
class _Limit:
    """One line of a quota that counts these pods."""

    quota: str
    name: str
    hard: str
    used: str
    per_pod: Decimal

    def pods(self, when_free: bool = False) -> int:
        free = _amount(self.hard) - (0 if when_free else _amount(self.used))
        return max(0, int(free / self.per_pod))


def _has_scopes(quota: Manifest) -> bool:
    """Which pods a scope takes in is for the server to say."""
    return bool(quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"))


def _limits(listing: NodeListing, quotas: Sequence[Manifest]) -> Iterator[_Limit]:
    per_pod = {"pods": Decimal(1), "count/pods": Decimal(1), **requested(listing.spec)}
    for of in ("requests", "limits"):
        per_pod |= {f"{of}.{name}": amount for name, amount in requested(listing.spec, of).items()}
    for name in [name for name in per_pod if name.startswith("limits.") and "/" in name]:
        del per_pod[name]  # a quota counts only the requests of extended resources
    for quota in quotas:
        for name, hard in (quota["spec"].get("hard") or {}).items():
            if per_pod.get(name) and not _has_scopes(quota):
                used = dig(quota, "status", "used", name) or "0"
                yield _Limit(quota["metadata"]["name"], name, hard, used, per_pod[name])


def pods_within(listing: NodeListing, quotas: Sequence[Manifest]) -> int | None:
    """How many of these pods the quotas take, or None for any number. A queue waits its turn."""
    when_free = bool(listing.request.options.queue)
    return min((limit.pods(when_free) for limit in _limits(listing, quotas)), default=None)


def of_quotas(listing: NodeListing, quotas: Sequence[Manifest]) -> Finding:
    settings = listing.request.settings
    short = [limit for limit in _limits(listing, quotas) if limit.pods() < settings.world.nodes]
    if short:
        limit = min(short, key=lambda limit: limit.pods(when_free=True))
        needed = (limit.per_pod * settings.world.nodes).normalize()
        text = (
            f"the run would exceed the quota {limit.quota}: "
            f"it needs {needed:f} {limit.name}, and {limit.used} of {limit.hard} are used"
        )
        waits = settings.launcher.queue and limit.pods(when_free=True) >= settings.world.nodes
        state = State.WARNING if waits else State.BLOCKED
        return Finding("quota", state, text, "Free or raise the quota, or ask for less.")
    if any(map(_has_scopes, quotas)):
        return Finding("quota", State.UNKNOWN, "a quota with scopes may apply to these pods")
    return Finding("quota", State.OK, "the run fits" if quotas else "the namespace has none")

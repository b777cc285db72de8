"""Whether a run fits on the nodes, and which nodes it leaves out. Pure."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from meshproof.analysis.rerun_placement import CORDON
from meshproof.core.text import counted, in_order, some_of
from meshproof.launchers.interface import Finding, State
from meshproof.launchers.kubernetes import accelerators, conditions, occupancy
from meshproof.launchers.kubernetes.demand import amount
from meshproof.launchers.kubernetes.inventory import Inventory
from meshproof.launchers.kubernetes.node_listing import NodeListing
from meshproof.launchers.kubernetes.nodes import Node, Obstacle, Reason
from meshproof.launchers.kubernetes.occupancy import Holder
from meshproof.launchers.kubernetes.waiting import FILL_THE_NODES

GRANT_NODES = "To have it checked, bind the ClusterRole in k8s/node-reader.yaml."
IF_NONE_OFFERS = (
    "Check the device plugin, name another --accelerator, give a DRA claim with --pod-patch, "
    "or use --device cpu."
)

_IF_AUTOSCALED = "If an autoscaler adds the nodes, add --skip-preflight."
_NOT_CHOSEN = "unknown or not selected"
_LONGEST_ROW = 700  # characters of names


def of_nodes(listing: NodeListing) -> Finding:
    settings, share = listing.request.settings, listing.request.share
    if listing.nodes is None:
        assumed = f", so each pod asks for {share.count} {share.resource}" if share else ""
        return Finding("nodes", State.UNKNOWN, f"you may not list nodes{assumed}", GRANT_NODES)
    fit, needed, each = len(listing.fitting), settings.world.nodes, _share(listing)
    if fit >= needed:
        return Finding("nodes", State.OK, f"{fit} can take a pod{each}; {needed} needed")
    obstacles = _obstacles(listing)
    lacking = share and {(o.reason, o.subject) for o in obstacles} == {
        (Reason.NONE, share.resource)
    }
    if lacking and not fit:
        text = f"none of the {counted(len(listing.nodes), 'matching node')} offers "
        fix = f"{IF_NONE_OFFERS} {_IF_AUTOSCALED}"
        return Finding("nodes", State.BLOCKED, text + accelerators.sought(settings), fix)
    left_out: dict[str, list[str]] = defaultdict(list)
    for obstacle, nodes in obstacles.items():
        left_out[obstacle.told("with")] += [node.name for node in nodes]
    if unknown := _not_chosen(listing):
        left_out[_NOT_CHOSEN] = unknown
    causes = "".join(f"; {why}: {some_of(names, 3)}" for why, names in left_out.items())
    text = f"too few nodes: {fit} can take a pod{each}, and {needed} needed{causes}"
    fixes = list(dict.fromkeys(filter(None, (_fix(o, listing) for o in obstacles))))[:4]
    if settings.launcher.node or settings.launcher.selector:
        fixes.append("check --node and --selector")
    fix = ", or ".join(["Lower --nodes", *fixes] if fit else fixes or ["ask for less"])
    return Finding("nodes", State.BLOCKED, text, f"{fix[0].upper()}{fix[1:]}. {_IF_AUTOSCALED}")


def _share(listing: NodeListing) -> str:
    if not (share := listing.request.share):
        return ", if they have the devices that it claims" * listing.request.by_claim
    ways = sorted({node.offer(share.resource).sharing for node in listing.fitting} - {""})
    shared = f" ({counted(share.ranks, 'rank')}, on GPUs shared by {' or '.join(ways)})"
    return f", with {share.count} {share.resource} each" + shared * bool(ways)


def _obstacles(listing: NodeListing) -> dict[Obstacle, list[Node]]:
    found = defaultdict(list)
    for node in listing.nodes or ():
        if obstacle := listing.obstacle(node):
            found[obstacle].append(node)
    return found


def _not_chosen(listing: NodeListing) -> list[str]:
    chosen = {node.name for node in listing.nodes or ()}
    return sorted(set(listing.request.options.node) - chosen)


def _fix(obstacle: Obstacle, listing: NodeListing) -> str:
    fixes = {
        Reason.TAINTED: f"add --tolerate {obstacle.subject}",
        Reason.CORDONED: f"add --tolerate {CORDON}",
        Reason.MIG: "turn MIG off, or test one slice with --ranks-per-node 1 and its --accelerator",
        Reason.SHARED: "turn the sharing off, or lower --ranks-per-node",
        Reason.PLUGIN_OFF: "turn the plugin on, or give a DRA claim with --pod-patch",
        Reason.NO_FLAVOR: "use another --queue",
    }
    if (share := listing.request.share) and obstacle.subject == share.resource:
        fixes[Reason.TOO_LITTLE] = "lower --ranks-per-node"
        fixes[Reason.UNHEALTHY] = (
            "mend those devices and restart their device plugin, "
            "or test any others with a lower --ranks-per-node"
        )
    return fixes.get(obstacle.reason, "")


def of_left_out(listing: NodeListing, busy: Sequence[str] = ()) -> Iterator[Finding]:
    """Each node that can take no pod, with its own reason."""
    if listing.nodes is None:
        return
    share = listing.request.share
    stock = Inventory(listing.nodes, accelerators.candidates(listing.request.settings), ())
    reasons: dict[tuple[State, str], list[str]] = defaultdict(list)
    for obstacle, nodes in _obstacles(listing).items():
        bare = share and obstacle == Obstacle(Reason.NONE, share.resource)
        for node in nodes:
            expected = bare and not stock.should_have_accelerators(node)
            reasons[State.OK if expected else State.WARNING, str(obstacle)].append(node.name)
    reasons[State.WARNING, _NOT_CHOSEN] = _not_chosen(listing)
    reasons[State.WARNING, occupancy.BUSY] = list(busy)
    for (state, why), names in reasons.items():
        listed = ", ".join(sorted(names, key=in_order))
        for row in textwrap.wrap(listed, _LONGEST_ROW, break_on_hyphens=False):
            yield Finding("left-out", state, f"{row.rstrip(',')}: {why}")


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


def of_free_nodes(listing: NodeListing, others: Sequence[Holder], below: float) -> Finding:
    """Pods of a priority `below` that one give way."""
    settings, nodes = listing.request.settings, len(listing.fitting)
    used = occupancy.busy(listing, others)
    text = f"{nodes - len(used)} of {counted(nodes, 'node')} free"
    text += f"; other pods use {some_of(used)}" if used else ""
    if nodes - len(used) >= settings.world.nodes:
        return Finding("free", State.OK, text)
    if settings.launcher.queue:
        return Finding("free", State.WARNING, text, "The run will wait, or preempt them.")
    if nodes - len(occupancy.busy(listing, others, below)) >= settings.world.nodes:
        if below == occupancy.UNKNOWN:
            text += "; you may not list priority classes, so the run may preempt them or wait"
            return Finding("free", State.WARNING, text, GRANT_NODES)
        return Finding("free", State.WARNING, text, "The run will preempt them.")
    if name := listing.spec.get("priorityClassName"):
        text += f", and the priority class {name} cannot preempt enough of them"
    return Finding("free", State.BLOCKED, text, "Wait for those pods, or lower --nodes.")


def of_flavors(listing: NodeListing) -> Finding | None:
    queue, needed = listing.request.options.queue, listing.request.settings.world.nodes
    if not queue or len(listing.fitting) < needed:
        return None
    if listing.request.flavors is None:
        text = "the queue's flavors cannot be read, and Kueue may choose one for other nodes"
        return Finding("flavors", State.UNKNOWN, text, GRANT_NODES)
    for group in listing.flavor_groups:
        if not (able := group.able(listing.fitting, needed)):
            text = f"Kueue gives a run one flavor, and none of {queue} holds {needed} of the nodes"
            return Finding("flavors", State.BLOCKED, text, "Choose nodes of one flavor.")
        picking = [flavor for flavor in able if flavor.picks_hosts]
        roomy = [n for n in listing.fitting if _takes_two(n, listing)] if needed > 1 else []
        if crowded := [flavor.name for flavor in picking if any(map(flavor.holds, roomy))]:
            text = (
                f"under the flavor {some_of(crowded, 3)}, Kueue fills a node with pods, "
                "and each of these needs a node of its own"
            )
            state = State.BLOCKED if len(crowded) == len(able) else State.WARNING
            return Finding("flavors", state, text, FILL_THE_NODES)
    return Finding("flavors", State.OK, f"{queue} can admit the run for these nodes")


def _takes_two(node: Node, listing: NodeListing) -> bool:
    return all(amount(node.offers.get(name, 0)) >= 2 * n for name, n in listing.asked.items())

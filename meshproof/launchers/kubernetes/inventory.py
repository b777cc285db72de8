"""What a cluster's nodes lack: beside their peer group, or by the cluster's own word. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from meshproof.launchers.kubernetes import gpu_modes
from meshproof.launchers.kubernetes.nodes import Node

_MODEL_LABELS = (
    *("nvidia.com/gpu.product", "amd.com/gpu.product-name", "amd.com/gpu.device-id"),
    *("gpu.intel.com/product", "cloud.google.com/gke-accelerator"),
)
# Node Feature Discovery finds the card on the bus, even where its driver does not load.
_PRESENCE_LABELS = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/amd-gpu")
_MACHINE_LABEL = "node.kubernetes.io/instance-type"
_NO_MACHINE = ("k3s", "rke2")  # they give every node their own name as its type
_NIC = re.compile(r"rdma|roce|mlnx|mellanox|hostdev|/efa$|/ib(?![a-z])|^networking\.gke\.io\.")

_CLEAR = "After a repair, have its monitor clear that, or remove it from the node's status"


class Inventory:
    def __init__(
        self,
        nodes: Sequence[Node],
        accelerators: Sequence[str],
        requested: Sequence[str],
        by_claim: bool = False,
    ) -> None:
        """`accelerators` may stand for the device. Each pod asks for the `requested` resources."""
        self._accelerators, self._by_claim = accelerators, by_claim
        self._requested = {name for name in requested if "/" in name}
        self._peers: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in nodes:
            if self._resource(node) or not accelerators or (by_claim and _is_marked(node)):
                model, machine = _model(node), _machine(node)
                models = {model} if accelerators and node.mig_layout else {model, ""}
                for key in product(models, {machine, ""}):
                    self._peers[key].append(node)
        self._offers: dict[tuple[str, str], dict[str, dict[int, Counter[str]]]] = {}

    def should_have_accelerators(self, node: Node) -> bool:
        """Also one whose devices have all vanished."""
        if not self._accelerators or any(name in node.capacity for name in self._accelerators):
            return True
        if node.mig_layout:
            return True
        marked = _is_marked(node)
        # Some clouds attach accelerators to a type of machine that also comes without.
        twins = self._peers.get(("", _machine(node))) if _machine(node) else None
        on_gke = "cloud.google.com/gke-nodepool" in node.labels
        return bool(self._resource(node) or (marked and self._peers) or (twins and not on_gke))

    def kind(self, node: Node) -> str:
        resource = self._resource(node)
        if self._by_claim or not resource:
            return _model(node) * self._by_claim
        offer = node.offer(resource)
        kind = f"{node.count(resource) // offer.replicas} {resource} {_model(node)}".strip()
        shared = f", each shared {offer.replicas} ways by {offer.sharing}"
        return kind + shared * bool(offer.sharing)

    def defect(self, node: Node) -> str:
        found = list(self._shortfalls(node))
        if self._accelerators and node.sickness:  # a run on CPUs does not vouch for that hardware
            found.append(f"the cluster reports {node.sickness}. {_CLEAR}")
        return "; ".join(found)

    def _resource(self, node: Node) -> str:
        return next((name for name in self._accelerators if node.count(name)), "")

    def _shortfalls(self, node: Node) -> Iterator[str]:
        key = _model(node), _machine(node)
        offers, peers = self._offers_of(key), len(self._peers.get(key, ()))
        for resource in sorted(offers.keys() | filter(self._matters, node.capacity)):
            has, installed = node.count(resource), node.installed(resource)
            counts = offers.get(resource, {})
            if not has and self._is_withheld(node, resource):
                continue
            devices = has // node.offer(resource).replicas
            if has < installed:
                yield f"offers {has} of its {installed} {resource}: the rest are unhealthy"
            elif counts and self._is_short(node, resource, devices, counts, peers):
                yield f"offers {devices} {resource}, where its peers offer {max(counts)}"

    def _is_withheld(self, node: Node, resource: str) -> bool:
        """Whether the node's GPUs are offered in another way, or on purpose not at all."""
        if resource.startswith(gpu_modes.SLICE):
            return True  # those of an earlier layout keep their capacity for minutes
        otherwise = node.mig_layout or node.count(gpu_modes.RENAMED)
        withheld = otherwise or gpu_modes.plugin_is_off(node.labels)
        return bool(withheld) and resource in self._accelerators

    def _is_short(
        self, node: Node, resource: str, has: int, counts: dict[int, Counter[str]], peers: int
    ) -> bool:
        most = max(counts)
        if has >= most:
            return False
        if not has and resource in self._accelerators:
            return not self._resource(node)
        if not has:
            return 2 * sum(each.total() for each in counts.values()) >= peers
        # Four GPUs beside eight are a smaller machine if that is commoner, or has other CPUs.
        commoner = counts.get(has, Counter()).total() > counts[most].total()
        smaller = commoner or node.capacity.get("cpu", "") not in counts[most]
        return bool(most % has) or not smaller

    def _offers_of(self, key: tuple[str, str]) -> dict[str, dict[int, Counter[str]]]:
        """For each resource and each count of it, how many peers have how many CPUs."""
        if key not in self._offers:
            found = self._offers[key] = defaultdict(lambda: defaultdict(Counter))
            for peer in self._peers.get(key, ()):
                for resource in filter(self._matters, peer.offers):
                    if count := peer.count(resource) // peer.offer(resource).replicas:
                        found[resource][count][peer.capacity.get("cpu", "")] += 1
        return self._offers[key]

    def _matters(self, resource: str) -> bool:
        is_nic = bool(self._accelerators and _NIC.search(resource))
        is_slice = bool(self._accelerators and resource.startswith(gpu_modes.SLICE))
        is_device = (resource in self._accelerators or is_slice) and not self._by_claim
        return is_nic or is_device or resource in self._requested


def _model(node: Node) -> str:
    """Nodes with GPUs in MIG mode are like only those that are cut the same way."""
    model = next(filter(None, map(node.labels.get, _MODEL_LABELS)), "").removesuffix("-SHARED")
    return f"{model} with MIG ({node.mig_layout})".strip() if node.mig_layout else model


def _is_marked(node: Node) -> bool:
    return bool(_model(node)) or any(node.labels.get(each) == "true" for each in _PRESENCE_LABELS)


def _machine(node: Node) -> str:
    machine = node.labels.get(_MACHINE_LABEL, "")
    return "" if machine in _NO_MACHINE else machine

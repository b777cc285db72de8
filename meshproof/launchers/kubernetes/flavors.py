"""Which of a queue's flavors hold a node. Pure.

Kueue gives all pods of a run one flavor, and confines them to its nodes. It chooses by the pods'
terms on the flavors' own labels, and passes over node names.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from meshproof.launchers.kubernetes.nodes import Node
from meshproof.launchers.kubernetes.placement import Requirement


@dataclass(frozen=True)
class Flavor:
    name: str
    labels: Mapping[str, str]
    picks_hosts: bool = False  # Kueue's topology-aware scheduling gives each pod its node

    def holds(self, node: Node) -> bool:
        return self.labels.items() <= node.labels.items()


@dataclass(frozen=True)
class ResourceGroup:
    """A run that asks for one of its resources gets one of its flavors."""

    resources: frozenset[str]
    flavors: tuple[Flavor, ...]

    def holding(self, node: Node) -> list[str]:
        return [flavor.name for flavor in self.flavors if flavor.holds(node)]

    def able(self, nodes: Sequence[Node], needed: int) -> list[Flavor]:
        return [flavor for flavor in self.flavors if sum(map(flavor.holds, nodes)) >= needed]


def concerned(groups: Sequence[ResourceGroup], asked: Collection[str]) -> list[ResourceGroup]:
    return [group for group in groups if group.resources & {"pods", *asked}]


def steering(
    groups: Sequence[ResourceGroup], nodes: Sequence[Node], needed: int
) -> list[Requirement]:
    """What the nodes of the flavors that can take the run meet, and the other flavors do not.

    By NotIn, since some releases hold a label against a flavor that does not set it.
    """
    shunned: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        able = group.able(nodes, needed)
        kept = [node for node in nodes if any(flavor.holds(node) for flavor in able)]
        for flavor in group.flavors if able else ():
            for key, value in flavor.labels.items():
                if all(node.labels.get(key) != value for node in kept):
                    shunned[key].add(value)
    return [(key, "NotIn", tuple(sorted(values))) for key, values in sorted(shunned.items())]

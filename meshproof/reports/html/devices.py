"""The nodes and their devices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from meshproof.analysis.findings import Finding, Level
from meshproof.core.host_lists import without_domain
from meshproof.core.results import Node, Results
from meshproof.reports import phrases, spreads

_IDENTITY = ("device_name", "pci_address")  # beyond what its name has
_FOR_A_VENDOR = ("device_name", "device_uuid", "pci_address", "driver")
_MOST_LARGE_TILES = 48
_LONGEST_LABEL = 9  # on a small tile


class Fleet:
    def __init__(self, results: Results, found: Sequence[Finding]) -> None:
        self._ranks = {rank.rank: rank for rank in results.ranks}
        self.on_node = defaultdict(list, results.ranks_by_node())
        self.dense = len(results.nodes) > _MOST_LARGE_TILES
        self.remarks = _remarks(results, found)
        self.named = {rank for each in found if each.level is Level.FAULT for rank in each.ranks}
        self.identity = [n for n in _IDENTITY if any(n in rank.facts for rank in results.ranks)]
        self.spreads = spreads.of(results)

    def label(self, node: Node) -> str:
        """On a small tile, the end of its host name, which is where names differ."""
        name = node.name
        if not self.dense or len(name) <= _LONGEST_LABEL:
            return name
        own = without_domain(name) or name
        return own if len(own) <= _LONGEST_LABEL else "…" + own[1 - _LONGEST_LABEL :]

    def described(self, finding: Finding) -> list[dict[str, str]]:
        """What else a vendor will ask of a finding's device."""
        ranks = [self._ranks[number] for number in finding.ranks[:1] if not finding.ranks[1:]]
        return [{n: r.facts[n] for n in _FOR_A_VENDOR if n in r.facts} for r in ranks]


def _remarks(results: Results, found: Sequence[Finding]) -> list[tuple[Node, list[str]]]:
    """What there is to say of nodes beyond the findings, with all the nodes that it is said of."""
    alike: dict[object, list[Node]] = defaultdict(list)
    unexplained = {node.name: node for node in phrases.unexplained(results, found)}
    others = (replace(node, why="") for node in results.nodes if node.name not in unexplained)
    for node in (*unexplained.values(), *filter(_has_remarks, others)):
        alike[node.verdict, node.why, node.caveat, node.history, node.warnings].append(node)
    return [(nodes[0], [node.name for node in nodes]) for nodes in alike.values()]


def _has_remarks(node: Node) -> bool:
    troubled = any(past.verdict.is_bad for past in node.history)
    return troubled or bool(node.caveat or node.warnings)

"""The nodes and their devices, and how the devices' metrics are spread."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshproof.analysis.findings import Finding, Level
from meshproof.core.host_lists import without_domain
from meshproof.core.measurements import METRICS, Metric
from meshproof.core.results import Node, Rank, Results
from meshproof.reports import phrases

_IDENTITY = ("device_name", "pci_address")  # beyond what its name has
_FOR_A_VENDOR = ("device_name", "device_uuid", "pci_address", "driver")
_BINS = 50
_MOST_LARGE_TILES = 48
_LONGEST_LABEL = 9  # on a small tile


@dataclass(frozen=True)
class Spread:
    quantity: Metric
    slowest: Rank
    least: float
    median: float
    most: float
    bins: dict[int, float]  # by percent of the fastest: a bar's height, from 0 to 1


class Fleet:
    def __init__(self, results: Results, found: Sequence[Finding]) -> None:
        self._ranks = {rank.rank: rank for rank in results.ranks}
        self.on_node = defaultdict(list, results.ranks_by_node())
        self.dense = len(results.nodes) > _MOST_LARGE_TILES
        self.remarks = _remarks(results, found)
        self.named = {rank for each in found if each.level is Level.FAULT for rank in each.ranks}
        self.identity = [n for n in _IDENTITY if any(n in rank.facts for rank in results.ranks)]
        self.spreads = {
            name: _spread(name, measured)
            for name in METRICS
            if (measured := [rank for rank in results.ranks if name in rank.figures])
        }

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


def _spread(name: str, ranks: list[Rank]) -> Spread:
    values = [rank.figures[name] for rank in ranks]
    most = max(values)
    counts = Counter(round(max(v, 0) / most * _BINS) if most > 0 else 0 for v in values)
    fullest = max(counts.values())
    # One device among thousands must still be seen.
    bins = {100 * at // _BINS: 0.3 + 0.7 * count / fullest for at, count in counts.items()}
    ordered = METRICS[name].worst_first(values)
    slowest = ranks[values.index(ordered[0])]
    return Spread(METRICS[name], slowest, ordered[0], statistics.median(values), ordered[-1], bins)

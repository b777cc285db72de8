"""The nodes and their devices, and how the devices' metrics are spread."""

import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from meshproof.analysis import environment
from meshproof.core.measurements import METRICS, Metric
from meshproof.core.results import Node, NodeVerdict, Rank, Results, Suspect, SuspectKind
from meshproof.reports import phrases

_IDENTITY = ("device_name", "serial", "device_uuid", "pci_address")
_MOST_DESCRIBED = 4  # ranks of one suspect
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
    def __init__(self, results: Results) -> None:
        self._ranks = {rank.rank: rank for rank in results.ranks}
        self.on_node: dict[str, list[Rank]] = defaultdict(list)
        for rank in results.ranks:
            self.on_node[rank.node].append(rank)
        self.dense = len(results.nodes) > _MOST_LARGE_TILES
        self.explained = _explained(results)
        own = (SuspectKind.RANK, SuspectKind.NIC)
        self.named = {rank for s in results.suspects if s.kind in own for rank in s.ranks}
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
        own = re.sub(r"\.[a-zA-Z].*", "", name) or name
        return own if len(own) <= _LONGEST_LABEL else "…" + own[1 - _LONGEST_LABEL :]

    def described(self, suspect: Suspect) -> list[tuple[Rank, dict[str, str]]]:
        """What tells a suspect's devices from the others, as a vendor will ask for it."""
        if len(suspect.ranks) > _MOST_DESCRIBED:
            return []
        ranks = [self._ranks[number] for number in suspect.ranks if number in self._ranks]
        shared = set(environment.RANK_FACTS) - set(_IDENTITY)
        return [(r, {n: v for n, v in r.facts.items() if n not in shared}) for r in ranks]


def _explained(results: Results) -> list[tuple[Node, list[str]]]:
    """Each thing that there is to say of a node, and all the nodes that it is said of."""
    alike: dict[object, list[Node]] = defaultdict(list)
    with_cause = (node for node in phrases.unqualified(results) if node.why)
    for node in (*with_cause, *filter(_qualified_with_remarks, results.nodes)):
        alike[node.verdict, node.why, node.caveat, node.history, node.warnings].append(node)
    return [(nodes[0], [node.name for node in nodes]) for nodes in alike.values()]


def _qualified_with_remarks(node: Node) -> bool:
    troubled = any(past.verdict is not NodeVerdict.QUALIFIED for past in node.history)
    return node.verdict is NodeVerdict.QUALIFIED and (
        troubled or bool(node.caveat or node.warnings)
    )


def _spread(name: str, ranks: list[Rank]) -> Spread:
    values = [rank.figures[name] for rank in ranks]
    most = max(values)
    counts = Counter(round(_BINS * max(v, 0) / most) if most > 0 else 0 for v in values)
    fullest = max(counts.values())
    # One device among thousands must still be seen.
    bins = {100 * at // _BINS: 0.3 + 0.7 * count / fullest for at, count in counts.items()}
    slowest = min(ranks, key=lambda rank: rank.figures[name])
    return Spread(METRICS[name], slowest, min(values), statistics.median(values), most, bins)

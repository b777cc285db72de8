"""Compares speeds across groups, since two stragglers in one group look alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.units import amount
from meshproof.core import stragglers
from meshproof.core.measurements import (
    HOST,
    MATMUL,
    MEMORY,
    METRICS,
    NODE_BUS,
    OF_A_LAYER,
    OF_THE_DEVICE,
    PAIR,
    PEER,
    SHARED_DEVICE,
)
from meshproof.core.results import Rank

# The share of the typical value under which a node is slow. Groups run at different times, and
# ranks on a CPU share its cores. The bus bandwidth across nodes depends on the size of the world,
# and the speed of training also on its slowest rank, so neither says anything of one node.
_ON_ACCELERATORS = dict.fromkeys(OF_THE_DEVICE, stragglers.OF_DEVICES)
_ON_ACCELERATORS |= dict.fromkeys((PEER, NODE_BUS, PAIR), stragglers.OF_LINKS)
_ON_ACCELERATORS[HOST] = stragglers.OF_HOST_LINKS
_ON_CPUS = {MATMUL: 0.25, MEMORY: 0.25} | dict.fromkeys(OF_A_LAYER, stragglers.ON_CPU)
_FEWEST_PEERS = 3

_PeerGroup = tuple[str, float, str]  # a metric, its share, and what makes nodes comparable in it


@dataclass(frozen=True)
class Straggler:
    metric: str
    limit: float  # the least value that is not slow
    why: str
    confirmed: bool  # it was so in each of several runs
    own: bool  # no other node had a part in the metric


def slow_nodes(runs: Iterable[GroupRun], kinds: Mapping[str, str]) -> dict[str, Straggler]:
    """A node is as fast as its slowest rank, in its best run."""
    measured: dict[_PeerGroup, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        ranks = (rank for rank in run.results.ranks if rank.node in kinds)
        for (peers, name), value in _slowest(ranks, kinds).items():
            if peers[0] not in run.waived_metrics:  # or the waived failure would come back here
                measured[peers][name].append(value)
    found = [each for peers, nodes in measured.items() for each in _stragglers_among(peers, nodes)]
    return dict(sorted(found, key=lambda each: (each[1].confirmed, each[1].own)))


class SpeedBaseline:
    """The speeds of nodes that qualified earlier. A repaired node meets too few to judge it by."""

    def __init__(self, ranks: Iterable[Rank]) -> None:
        values = defaultdict(list)
        for (peers, _), value in _slowest_by_size(ranks).items():
            values[peers].append(value)
        self._typical = {peers: stragglers.typical(each) for peers, each in values.items()}
        self._limits = {
            peers: stragglers.slow_limit(each, peers[1]) for peers, each in values.items()
        }

    def knows(self, metric: str) -> bool:
        return any(peers[0] == metric for peers in self._limits)

    def shortfalls(self, ranks: Iterable[Rank]) -> dict[str, str]:
        """The metrics in which one node's ranks are slow, each with the evidence."""
        found = {}
        for (peers, _), value in _slowest_by_size(ranks).items():
            if value < self._limits.get(peers, 0):
                metric, typical = peers[0], self._typical[peers]
                found[metric] = f"{_measured(metric, value)}, where its peers had {amount(typical)}"
        return found


def _slowest(
    ranks: Iterable[Rank], kinds: Mapping[str, str]
) -> dict[tuple[_PeerGroup, str], float]:
    slowest: dict[tuple[_PeerGroup, str], float] = {}
    for rank in ranks:
        for metric, share in _shares(rank).items():
            if value := rank.figures.get(metric):
                link = rank.facts.get("transport", "") if metric == PAIR else ""
                alike = f"{kinds.get(rank.node, '')} {rank.facts.get('device_name', '')} {link}"
                key = (metric, share, alike), rank.node
                slowest[key] = min(value, slowest.get(key, value))
    return slowest


def _slowest_by_size(ranks: Iterable[Rank]) -> dict[tuple[_PeerGroup, str], float]:
    """Results do not keep a node's kind, so its number of ranks stands for that."""
    every = list(ranks)
    sizes = Counter(rank.node for rank in every)
    return _slowest(every, {node: str(size) for node, size in sizes.items()})


def _shares(rank: Rank) -> Mapping[str, float]:
    if rank.on_cpu:
        return _ON_CPUS
    may_share = rank.facts.get("backend") == "gloo" or SHARED_DEVICE in rank.facts
    return {} if may_share else _ON_ACCELERATORS


def _stragglers_among(
    peers: _PeerGroup, nodes: Mapping[str, list[float]]
) -> Iterator[tuple[str, Straggler]]:
    if len(nodes) < _FEWEST_PEERS:
        return
    metric, share, _ = peers
    own = not METRICS[metric].between_nodes
    bests = [max(values) for values in nodes.values()]
    typical, limit = stragglers.typical(bests), stragglers.slow_limit(bests, share)
    for name, values in nodes.items():
        if max(values) < limit:
            runs = f"at best in {len(values)} runs" if len(values) > 1 else "in its one run"
            measured = _measured(metric, max(values))
            why = f"slow: {measured} {runs}, where its peers have {amount(typical)}"
            yield name, Straggler(metric, limit, why, len(values) > 1, own)


def _measured(metric: str, value: float) -> str:
    return f"its {METRICS[metric].title} was {amount(value)} {METRICS[metric].unit}"

"""Speeds held against those of other groups. Within one, two slow nodes look alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.core import stragglers
from meshproof.core.measurements import (
    HOST,
    MATMUL,
    MEMORY,
    METRICS,
    NODE_BUS,
    PAIR,
    PEER,
    SHARED_DEVICE,
)
from meshproof.core.results import Rank

# The share of the typical figure under which a node is slow. Groups run at different times, and
# ranks on a CPU share its cores. The bus bandwidth across nodes depends on the size of the world.
_ON_ACCELERATORS = dict.fromkeys((MATMUL, MEMORY), stragglers.OF_DEVICES)
_ON_ACCELERATORS |= dict.fromkeys((PEER, NODE_BUS, PAIR), stragglers.OF_LINKS)
_ON_ACCELERATORS[HOST] = stragglers.OF_HOST_LINKS
_ON_CPUS = {MATMUL: 0.25, MEMORY: 0.25}
_FEWEST_PEERS = 3

_Like = tuple[str, float, str]  # a figure, its share, and what makes nodes comparable in it


@dataclass(frozen=True)
class Straggler:
    figure: str
    why: str
    confirmed: bool  # it was so in each of several runs
    own: bool  # no other node had a part in the figure


def slow_nodes(group_runs: Iterable[GroupRun], kinds: Mapping[str, str]) -> dict[str, Straggler]:
    """A node is as fast as its slowest rank, in its best run."""
    measured: dict[_Like, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for group_run in group_runs:
        if not is_waived(group_run):
            ranks = (rank for rank in group_run.results.ranks if rank.node in kinds)
            for (like, name), figure in _slowest(ranks, kinds).items():
                measured[like][name].append(figure)
    found = [each for like, nodes in measured.items() for each in _below_the_rest(like, nodes)]
    return dict(sorted(found, key=lambda each: (each[1].confirmed, each[1].own)))


def is_waived(group_run: GroupRun) -> bool:
    """A speed that the user has waived must not come back by way of the figures."""
    return any(
        case.waiver and case.family in ("device", "fabric") for case in group_run.results.cases
    )


class SpeedBaseline:
    """The speeds of nodes that qualified earlier. A repaired node meets too few to judge it by."""

    def __init__(self, ranks: Iterable[Rank]) -> None:
        figures = defaultdict(list)
        for (like, _), value in _slowest_by_size(ranks).items():
            figures[like].append(value)
        self._typical = {like: stragglers.typical(each) for like, each in figures.items()}
        self._limits = {
            like: stragglers.slow_limit(each, like[1]) for like, each in figures.items()
        }

    def knows(self, figure: str) -> bool:
        return any(like[0] == figure for like in self._limits)

    def shortfalls(self, ranks: Iterable[Rank]) -> dict[str, str]:
        """The figures in which one node's ranks are slow, each with the evidence."""
        return {
            like[0]: f"{_measured(like[0], value)}, where like nodes had {self._typical[like]:.3g}"
            for (like, _), value in _slowest_by_size(ranks).items()
            if value < self._limits.get(like, 0)
        }


def _slowest(ranks: Iterable[Rank], kinds: Mapping[str, str]) -> dict[tuple[_Like, str], float]:
    slowest: dict[tuple[_Like, str], float] = {}
    for rank in ranks:
        for figure, share in _shares(rank).items():
            if value := rank.figures.get(figure):
                link = rank.facts.get("transport", "") if figure == PAIR else ""
                alike = f"{kinds.get(rank.node, '')} {rank.facts.get('device_name', '')} {link}"
                key = (figure, share, alike), rank.node
                slowest[key] = min(value, slowest.get(key, value))
    return slowest


def _slowest_by_size(ranks: Iterable[Rank]) -> dict[tuple[_Like, str], float]:
    """Results do not keep a node's kind, so its number of ranks stands for that."""
    every = list(ranks)
    sizes = Counter(rank.node for rank in every)
    return _slowest(every, {node: str(size) for node, size in sizes.items()})


def _shares(rank: Rank) -> Mapping[str, float]:
    if rank.device.startswith("cpu"):
        return _ON_CPUS
    may_share = rank.facts.get("backend") == "gloo" or SHARED_DEVICE in rank.facts
    return {} if may_share else _ON_ACCELERATORS


def _below_the_rest(
    like: _Like, nodes: Mapping[str, list[float]]
) -> Iterator[tuple[str, Straggler]]:
    if len(nodes) < _FEWEST_PEERS:
        return
    figure, share, _ = like
    bests = [max(figures) for figures in nodes.values()]
    usual, limit = stragglers.typical(bests), stragglers.slow_limit(bests, share)
    for name, figures in nodes.items():
        if max(figures) < limit:
            runs = f"at best in {len(figures)} runs" if len(figures) > 1 else "in its one run"
            why = (
                f"slow: {_measured(figure, max(figures))} {runs}, where like nodes have {usual:.3g}"
            )
            yield name, Straggler(figure, why, len(figures) > 1, not METRICS[figure].between_nodes)


def _measured(figure: str, value: float) -> str:
    return f"its {METRICS[figure].title} was {value:.3g} {METRICS[figure].unit}"

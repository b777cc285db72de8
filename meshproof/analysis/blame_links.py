"""Finds the part that is shared by pairs of ranks that exchanged data badly, or not at all.

Rings relay data, so only what went from point to point is taken here.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from meshproof.core.grouping import grouped
from meshproof.core.results import SuspectKind

Path = tuple[int, int]  # the rank that received, and the one that sent


@dataclass(frozen=True)
class FaultLocation:
    kind: SuspectKind
    nodes: tuple[int, ...]
    ranks: tuple[int, ...]
    peers: int  # with how many ranks it went wrong


def locate(
    paths: Iterable[Path], nodes: int, ranks_per_node: int, known: Collection[int], met: int = 0
) -> list[FaultLocation] | None:
    """`known` ranks are bad already. None if so much is bad that no part stands out.

    Each rank has `met` so many other nodes, by default all.
    """
    peers: dict[int, set[int]] = defaultdict(set)
    for one, other in paths:
        if one not in known and other not in known and one != other:
            peers[one].add(other)
            peers[other].add(one)
    met = met or nodes - 1
    kinds = {rank: _hub(rank, own, met, ranks_per_node) for rank, own in peers.items()}
    hubs = {rank: kind for rank, kind in kinds.items() if kind}
    if 2 * len(hubs) > nodes * ranks_per_node:
        return None
    links: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for one in peers.keys() - hubs.keys():
        for other in peers[one] - hubs.keys():
            ends = {one // ranks_per_node, other // ranks_per_node}
            links[tuple(sorted(ends))].add(one)
    rails = defaultdict(list)
    for rank in sorted(hubs):
        if hubs[rank] is SuspectKind.NIC:
            rails[rank % ranks_per_node].append(rank)
    # Most of one rail: its switch, or a few bad NICs that make their peers look bad too.
    broken = [tuple(ranks) for ranks in rails.values() if 2 * len(ranks) > nodes]
    unsure = {rank for ranks in broken for rank in ranks}
    return [
        *_by_node({rank: hubs[rank] for rank in hubs.keys() - unsure}, peers, ranks_per_node),
        *(
            FaultLocation(SuspectKind.NIC, tuple(r // ranks_per_node for r in b), b, 0)
            for b in broken
        ),
        *(
            FaultLocation(SuspectKind.LINK, ends, tuple(sorted(r)), 1)
            for ends, r in sorted(links.items())
        ),
    ]


def _hub(rank: int, peers: set[int], met: int, ranks_per_node: int) -> SuspectKind | None:
    """One bad pair could be either end's fault. A rank is blamed if most of its pairs are bad."""
    near = sum(peer // ranks_per_node == rank // ranks_per_node for peer in peers)
    most_near, most_far = 2 * near > ranks_per_node - 1, 2 * (len(peers) - near) > met
    if most_near and (near > 1 or most_far):
        return SuspectKind.RANK
    return SuspectKind.NIC if most_far and len(peers) - near > 1 else None


def _by_node(
    hubs: dict[int, SuspectKind], peers: dict[int, set[int]], ranks_per_node: int
) -> Iterator[FaultLocation]:
    ranks_of = grouped((rank // ranks_per_node, rank) for rank in sorted(hubs))
    for node, ranks in ranks_of.items():
        if len(ranks) == ranks_per_node > 1:
            others = set().union(*(peers[rank] for rank in ranks))
            yield FaultLocation(SuspectKind.NODE, (node,), tuple(ranks), len(others))
        else:
            yield from (
                FaultLocation(hubs[rank], (node,), (rank,), len(peers[rank])) for rank in ranks
            )

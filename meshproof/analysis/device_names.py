"""The one name that a device has in every report, such as `gpu-17, GPU 1 (serial 1654)`.

A rank's number is no name: it changes from one world to the next.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from meshproof.core import device_marks
from meshproof.core.results import Rank
from meshproof.core.text import name_ranks, some_of

_MOST_OF_A_NODE = 3
_IN_BRACKETS = re.compile(r" \(ranks? \d[\d, -]*( and \d+ more)?\)")


def noun_of(rank: Rank) -> str:
    if rank.on_cpu:
        return "CPU process"
    return "GPU" if rank.device_kind in ("cuda", "xpu") or "gpu_index" in rank.facts else "device"


def number_on_node(rank: Rank, local_rank: int) -> str:
    """The driver's own, if that is known."""
    return rank.facts.get("gpu_index") or rank.device.partition(":")[2] or str(local_rank)


def name_on_node(rank: Rank, local_rank: int) -> str:
    return device_marks.name(noun_of(rank), number_on_node(rank, local_rank), rank.facts)


class DeviceNames:
    """For the ranks of one `Results`, by their numbers there."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self.ranks = {rank.rank: rank for rank in ranks}
        self.local_ranks: dict[int, int] = {}
        self._counts: Counter[str] = Counter()
        for rank in ranks:
            self.local_ranks[rank.rank] = self._counts[rank.node]
            self._counts[rank.node] += 1

    def on_node(self, rank: int) -> str:
        return name_on_node(self.ranks[rank], self.local_ranks[rank])

    def number(self, rank: int) -> str:
        return number_on_node(self.ranks[rank], self.local_ranks[rank])

    def of(self, *ranks: int) -> str:
        """With their nodes. A rank that never came up has only its number."""
        by_node = defaultdict(list)
        for rank in sorted(self.ranks.keys() & ranks):
            by_node[self.ranks[rank].node].append(rank)
        names = [f"{node}, {self._several(own)}" for node, own in by_node.items()]
        if unknown := [rank for rank in ranks if rank not in self.ranks]:
            names.append(name_ranks(unknown))
        return " and ".join(names) if len(names) <= 2 else some_of(by_node)

    def in_text(self, text: str, ranks: Iterable[int]) -> str:
        """A message about these ranks, fit to be read outside its own world."""
        text = _IN_BRACKETS.sub("", text)
        if not (known := self.ranks.keys() & ranks):
            return text
        numbers = name_ranks(known)
        alone = rf"(?<!node )\b{re.escape(numbers)}(?![\d-]|, \d)"
        return re.sub(alone, lambda _: self.of(*known), text)

    def are_all(self, ranks: Sequence[int]) -> bool:
        """Whether these ranks of one node are all that it has, and more than a few."""
        return len(ranks) == self._counts[self.ranks[ranks[0]].node] > _MOST_OF_A_NODE

    def _several(self, ranks: list[int]) -> str:
        if self.are_all(ranks):
            return f"every {noun_of(self.ranks[ranks[0]])}"
        return some_of(dict.fromkeys(map(self.on_node, ranks)), _MOST_OF_A_NODE)

"""`itertools.groupby` for what is not sorted."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> defaultdict[K, list[V]]:
    """The values of each key, both in the order in which they come."""
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return found

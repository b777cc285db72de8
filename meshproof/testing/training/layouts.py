"""The shapes of the meshes, for any world. Pure arithmetic."""

import math
from collections.abc import Callable
from dataclasses import dataclass

MOST_IN_A_BLOCK = 32
_MOST_STAGES = 8


@dataclass(frozen=True)
class Layout:
    """From the outermost dimension: pipeline stages, HSDP's replicas, shards, tensor parallel."""

    dp: int
    tp: int
    replicas: int = 1
    stages: int = 1

    @property
    def dimensions(self) -> dict[str, int]:
        outer = {"pp": self.stages, "rep": self.replicas}
        return {name: n for name, n in outer.items() if n > 1} | {"dp": self.dp, "tp": self.tp}

    def __str__(self) -> str:
        return "-".join(f"{name}{size}" for name, size in self.dimensions.items())


class NoLayout(Exception):
    """The world cannot be arranged as a check needs. The message says why."""


def split_world(size: int, ranks_per_node: int) -> tuple[int, int]:
    """(dp, tp): both at least 2 where the world allows, with TP inside a node where it can be."""
    divisors = [tp for tp in range(2, size // 2 + 1) if size % tp == 0]
    if not divisors:
        return size, 1
    within_node = [tp for tp in divisors if ranks_per_node % tp == 0]
    # No wider than the world is square or real training goes, so that models stay small.
    modest = [tp for tp in within_node if tp <= min(8, math.isqrt(size))]
    tp = max(modest) if modest else min(within_node or divisors)
    return size // tp, tp


def usual(size: int, ranks_per_node: int) -> list[Layout]:
    return [Layout(*split_world(size, ranks_per_node))]


def usual_and_all_tp(size: int, ranks_per_node: int) -> list[Layout]:
    return list(dict.fromkeys([*usual(size, ranks_per_node), Layout(1, size)]))


def hsdp(size: int, ranks_per_node: int) -> list[Layout]:
    """Shards stay within a node where they can, and replicas span the nodes."""
    replicas, shards = split_world(size, ranks_per_node)
    if shards == 1:
        raise NoLayout(f"HSDP needs a world that is a product of two factors, and {size} is not")
    return [Layout(shards, 1, replicas=replicas)]


def hsdp_tp(size: int, ranks_per_node: int) -> list[Layout]:
    dp, usual_tp = split_world(size, ranks_per_node)
    tp = _least_factor(usual_tp) if _least_factor(dp) == dp else usual_tp
    replicas = _least_factor(size // tp)
    if tp == 1 or replicas * tp == size:
        raise NoLayout(
            f"HSDP with TP needs a world that is a product of three factors, and {size} is not"
        )
    return [Layout(size // tp // replicas, tp, replicas=replicas)]


def pipeline(size: int, ranks_per_node: int) -> list[Layout]:
    """Where a stage cannot hold both FSDP and TP, one layout for each."""
    stages = _least_factor(size)
    if not 2 <= stages <= _MOST_STAGES:
        raise NoLayout(f"a pipeline has 2 to {_MOST_STAGES} stages, and none divides {size}")
    dp, tp = split_world(size // stages, ranks_per_node)
    shapes = [(dp, tp), (1, dp)] if tp == 1 < dp else [(dp, tp)]
    found = [Layout(*shape, stages=stages) for shape in shapes]
    if size % 4 == 0 and size > 4:  # only a middle stage both receives and sends
        found.append(Layout(*split_world(size // 4, ranks_per_node), stages=4))
    return found


# What the mark `mesh` takes.
BY_NAME: dict[str, Callable[[int, int], list[Layout]]] = {
    "dp": lambda size, _: [Layout(size, 1)],
    "tp": lambda size, _: [Layout(1, size)],
    "dp-tp": usual,
    "rep-dp": hsdp,
    "rep-dp-tp": hsdp_tp,
}


def blocks(layout: Layout, most: int = MOST_IN_A_BLOCK) -> list[list[list[int]]]:
    """Cut a 2D mesh into meshes of at most `most` ranks, each a list of TP groups.

    A block takes its TP groups from far apart, so that it spans nodes.
    """
    size = layout.dp * layout.tp
    tp = layout.tp if layout.tp <= most else 1
    groups = [list(range(first, first + tp)) for first in range(0, size, tp)]
    count = math.ceil(len(groups) / (most // tp))
    return [groups[block::count] for block in range(count)]


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def _least_factor(number: int) -> int:
    return next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), number)

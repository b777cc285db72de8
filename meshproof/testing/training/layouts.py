"""The shapes of the meshes, for any world. Pure arithmetic."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

MOST_IN_A_BLOCK = 32
_FEWEST_FIVE_WAY = 16
_MOST_STAGES, _MOST_IN_A_RING, _MOST_WITH_EXPERTS = 8, 8, 32


@dataclass(frozen=True)
class Layout:
    """From the outermost dimension: pipeline stages; HSDP's replicas, or expert or context
    parallel; shards; tensor parallel. The outer ones span nodes."""

    dp: int
    tp: int
    replicas: int = 1
    stages: int = 1
    ep: int = 0  # 0 where there is no such dimension
    cp: int = 0

    @property
    def dimensions(self) -> dict[str, int]:
        outer = {"pp": self.stages, "rep": self.replicas}
        inner = {"ep": self.ep, "cp": self.cp, "dp": self.dp, "tp": self.tp}
        return {k: n for k, n in outer.items() if n > 1} | {k: n for k, n in inner.items() if n}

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


def all_replicas(size: int, ranks_per_node: int) -> list[Layout]:
    if size == 1:
        raise NoLayout("replicas need two ranks")
    return [Layout(1, 1, replicas=size)]


def pipeline(size: int, ranks_per_node: int) -> list[Layout]:
    """Where a stage cannot hold both FSDP and TP, one layout for each."""
    stages = _stages(size)
    dp, tp = split_world(size // stages, ranks_per_node)
    shapes = [(dp, tp), (1, dp)] if tp == 1 < dp else [(dp, tp)]
    found = [Layout(*shape, stages=stages) for shape in shapes]
    if size % 4 == 0 and size > 4:  # only a middle stage both receives and sends
        found.append(Layout(*split_world(size // 4, ranks_per_node), stages=4))
    return found


def pipeline_dp(size: int, ranks_per_node: int) -> list[Layout]:
    return [Layout(size // _stages(size), 1, stages=_stages(size))]


def experts(size: int, ranks_per_node: int) -> list[Layout]:
    ep = _divisor(size, _MOST_WITH_EXPERTS)
    return [Layout(size // ep, 1, ep=ep)]


def experts_dp_tp(size: int, ranks_per_node: int) -> list[Layout]:
    """Where the world cannot hold both FSDP and TP beside the experts, one layout for each."""
    outer, tp = split_world(size, ranks_per_node)
    ep = _divisor(outer, min(_MOST_WITH_EXPERTS, outer // 2))
    shapes = [(tp, 1), (1, tp)] if outer == ep and tp > 1 else [(outer // ep, tp)]
    return [Layout(*shape, ep=ep) for shape in shapes]


def context(size: int, ranks_per_node: int) -> list[Layout]:
    cp = _divisor(size, _MOST_IN_A_RING)
    return [Layout(size // cp, 1, cp=cp)]


def context_dp(size: int, ranks_per_node: int) -> list[Layout]:
    cp = _divisor(size, min(_MOST_IN_A_RING, size // 2))
    return [Layout(size // cp, 1, cp=cp)]


def five_way(size: int, ranks_per_node: int) -> list[Layout]:
    """The experts lie along `cp`. In a world of three factors, FSDP too has only that to shard."""
    if size < _FEWEST_FIVE_WAY:
        raise NoLayout(f"five ways at once need {_FEWEST_FIVE_WAY} ranks")
    stages = _stages(size)
    with contextlib.suppress(NoLayout):
        (stage,) = hsdp_tp(size // stages, ranks_per_node)
        return [Layout(stage.dp, stage.tp, stages=stages, cp=stage.replicas)]
    cp, tp = split_world(size // stages, ranks_per_node)
    if tp == 1:
        raise NoLayout(f"five ways at once need a product of three factors, and {size} is not")
    return [Layout(1, tp, stages=stages, cp=cp)]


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


def _stages(size: int) -> int:
    if not 2 <= (stages := _least_factor(size)) <= _MOST_STAGES:
        raise NoLayout(f"a pipeline has 2 to {_MOST_STAGES} stages, and none divides {size}")
    return stages


def _divisor(number: int, most: int) -> int:
    """The largest up to `most`, or if that is 1, the next."""
    return max((n for n in range(2, most + 1) if number % n == 0), default=_least_factor(number))


def _least_factor(number: int) -> int:
    return next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), number)

"""The shape of the mesh, for any world."""

import math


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

"""How the busiest rank's store traffic and the longest log grow with the world, in `smoke`."""

import itertools
import re

from benchmarks.table import STAGED, Row, passing_run

_SWEEP = "fabric::test_pairs"


def measure(nodes: int) -> dict[str, float]:
    world = ("--device=cpu", f"--nodes={nodes}", "--ranks-per-node=2", "--silence-timeout=60")
    ran = passing_run(*world, "--profile=smoke", f"--checks={STAGED / 'store_bytes.py'}")
    cases = [case["id"] for case in ran.results["cases"]]
    store = []
    for rank in range(2 * nodes):
        totals = re.findall(rf"\[rank {rank}\] store bytes (\d+)", ran.logs[rank // 2])
        rises = (after - before for before, after in itertools.pairwise(map(int, totals)))
        store.append(dict(zip(cases[1:], rises, strict=True)))
    records = [
        {
            case: sum(len(line) for line in log.splitlines() if f'"case":"{case}"' in line)
            for case in cases
        }
        for log in ran.logs
    ]
    return {
        f"{what}, {which}": max(figure(sizes) for sizes in each)
        for what, each in (("a rank's store traffic", store), ("a node's records", records))
        for which, figure in (("the pair sweep", _of_sweep), ("any other case", _of_others))
    }


def _of_sweep(sizes: dict[str, int]) -> float:
    return sizes[_SWEEP]


def _of_others(sizes: dict[str, int]) -> float:
    return max(size for case, size in sizes.items() if case != _SWEEP)


def rows(runs: int) -> list[Row]:
    """Counts, which one run gives."""
    least, *larger = (measure(nodes) for nodes in (2, 4, 8))
    return [
        Row(f"{what}: {ranks} ranks against 4", "B", [found[what]], [least[what]])
        for what in least
        for ranks, found in zip((8, 16), larger, strict=True)
    ]

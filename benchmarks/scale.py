"""Aggregating and reporting 4,096 ranks against 408, from a real `standard` run's records."""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.table import Row, passing_run
from meshproof.core.measurements import Measurements
from meshproof.core.records import (
    CaseEnded,
    NodeSetup,
    NodeStarted,
    Outcome,
    RankReady,
    RankStatus,
    Record,
    decode,
    encode,
)
from meshproof.reports.registry import REPORTS
from meshproof.store import loading
from meshproof.store.folder import Folder

_WORLDS = ((512, 8), (51, 8))  # nodes, and ranks on each
_LIMITS = {"peak memory": 1024.0, "junit.xml": 5.0, "report.html": 5.0}  # MB


def widened(
    real: list[Record], node: int, world: tuple[int, int], failing: bool
) -> Iterator[Record]:
    """One real node's records, as those of a node of a larger world."""
    nodes, per_node = world
    ranks = tuple(range(node * per_node, (node + 1) * per_node))
    for record in real:
        if isinstance(record, NodeStarted):
            yield replace(record, node=f"gpu-{node:04}", nodes=nodes)
        elif isinstance(record, NodeSetup):
            yield replace(record, ranks_per_node=per_node)
        elif isinstance(record, RankReady):
            yield from (replace(record, rank=rank) for rank in ranks if record.rank == 0)
        elif isinstance(record, CaseEnded):
            outcomes = (
                map(_failure, ranks) if failing else [replace(record.outcomes[0], ranks=ranks)]
            )
            measures = record.measures and _measures(record.measures, ranks, nodes)
            yield replace(record, outcomes=tuple(outcomes), measures=measures, tally=None)
        else:
            yield record


def _failure(rank: int) -> Outcome:
    """Each in words of its own, so that none can be grouped."""
    message = f"step 1, gradient of blocks.0.up.weight: error {random.random():.3e}, limit 5.0e-05"
    detail = f"worst at element {rank} of this shard: {random.random():.8g}, where 0.25 is right"
    return Outcome((rank,), RankStatus.FAILED, message, detail, position=3)


def _measures(real: Measurements, ranks: tuple[int, ...], nodes: int) -> Measurements:
    readings = tuple(replace(each, rank=rank) for rank in ranks for each in real.readings[:1])
    links = tuple(round(random.uniform(44, 49), 1) for _ in range(nodes if real.links else 0))
    return Measurements(readings, real.curve, links)


def report(folder: Path) -> None:
    """In a process of its own, for its peak memory."""
    began = time.perf_counter()
    results = loading.read([str(folder / "logs")])
    Folder(folder, REPORTS).write(results)
    figures = {"time": time.perf_counter() - began}
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert peak
    assert not results.problems, results.problems
    figures["peak memory"] = int(peak[1]) / 1024
    figures |= {name: (folder / name).stat().st_size / 1e6 for name in ("junit.xml", "report.html")}
    print(json.dumps(figures))


def measure(
    real: list[Record], world: tuple[int, int], failing: bool, runs: int
) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        (logs := Path(folder, "logs")).mkdir()
        for node in range(world[0]):
            records = enumerate(widened(real, node, world, failing))
            lines = (f"{encode('scale', node, number, record)}\n" for number, record in records)
            (logs / f"node-{node}.log").write_text("".join(lines))
        command = [sys.executable, "-m", __name__, folder]
        return [json.loads(subprocess.check_output(command)) for _ in range(runs)]


def rows(runs: int) -> Iterator[Row]:
    log = passing_run("--device=cpu", "--nodes=2", "--ranks-per-node=2").logs[0]
    real = [entry.record for entry in map(decode, log.splitlines()) if entry and entry.record]
    for failing in (False, True):
        large, small = (measure(real, world, failing, runs) for world in _WORLDS)
        name = f"4,096 {'failing' if failing else 'healthy'} ranks"
        for what, unit in (("time", "s"), ("peak memory", "MB")):
            figures, baselines = ([each[what] for each in found] for found in (large, small))
            yield Row(
                f"{name}: {what} to aggregate and report, against 408", unit, figures, baselines, 12
            )
        for what, limit in _LIMITS.items():
            figures = [each[what] for each in large]
            yield Row(f"{name}: {what}, against its limit", "MB", figures, [limit] * runs, 1)


if __name__ == "__main__":
    report(Path(sys.argv[1]))

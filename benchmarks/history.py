"""A simulated year of nightly runs on 512 nodes of 8, through the real `--history`.

python -m benchmarks.history SEED   # with another seed than `make bench`
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path

from benchmarks.table import MESHPROOF, Row
from meshproof.core import measurements
from meshproof.core.coverage import Coverage
from meshproof.core.results import SCHEMA, Case, Node, NodeVerdict, Rank, Results, Status, Verdict
from meshproof.store.history import History

NODES, PER_NODE, DAYS = 512, 8, 365
NOISE, SPREAD, WEEKLY_LOSS = 0.01, 0.02, 0.01  # of a reading; between devices; of one that declines
TYPICAL = {
    measurements.MATMUL: 680.0,
    measurements.MEMORY: 2900.0,
    measurements.HOST: 55.0,
    measurements.PEER: 370.0,
    measurements.PAIR: 48.0,
    measurements.NODE_BUS: 470.0,
    measurements.BUS: 360.0,
    measurements.RDMA_RATE: 3200.0,
    "tokens_per_second": 9100.0,
}

_START = datetime(2027, 1, 1, 2, tzinfo=timezone.utc)
_ASKED = Coverage(launcher="simulation", profile="standard")
_CASES = tuple(Case(f"family{n // 20}::test_check[{n}]", Status.PASSED) for n in range(200))
_UPGRADES = (1.0, 0.9, 1.04, 0.97)  # what each quarter's software makes of every figure
_COMPARED = 15  # nights, at each end of the year
_YOUNG = 10  # nights, after which drift is first looked for


@dataclass
class Fleet:
    nodes: int
    seed: int
    declines: dict[int, int]  # by device, the day on which its matmul throughput begins to fall
    noise: float = NOISE
    serials: dict[int, str] = field(default_factory=dict)  # of those that were swapped or moved

    def __post_init__(self) -> None:
        self._dice = dice = random.Random(self.seed)
        self._speeds = [
            {name: value * dice.gauss(1, SPREAD) for name, value in TYPICAL.items()}
            for _ in range(self.nodes * PER_NODE)
        ]

    def serial(self, device: int) -> str:
        return self.serials.get(device, f"1654{device:09}")

    def lost(self, device: int, day: int) -> float:
        return WEEKLY_LOSS * max(0, day - self.declines.get(device, day)) / 7

    def night(self, day: int) -> Results:
        run, started = f"night-{day}", (_START + timedelta(day)).isoformat()
        names = [f"gpu-{number}" for number in range(self.nodes)]
        quarter = min(day, DAYS - 1) * len(_UPGRADES) // DAYS
        ranks = (
            Rank(
                *(number, names[number // PER_NODE], f"cuda:{number % PER_NODE}", "sha256:0f"),
                facts=self._facts(number, quarter),
                figures=self._figures(number, day, _UPGRADES[quarter]),
                accelerators=PER_NODE,
            )
            for number in range(len(self._speeds))
        )
        passed = {"why": "passed in round 1", "run": run, "tested": started}
        nodes = (Node(n, NodeVerdict.QUALIFIED, coverage=_ASKED, **passed) for n in names)  # type: ignore[arg-type]
        return Results(
            *(SCHEMA, run, Verdict.PASS, "all qualified", tuple(ranks), _CASES),
            nodes=tuple(nodes),
            started=started,
            profile=_ASKED.profile,
            of_fleet=True,
            coverage=_ASKED,
        )

    def _facts(self, device: int, quarter: int) -> dict[str, str]:
        serial, index = self.serial(device), device % PER_NODE
        return {
            **{
                "device_name": "Example 80GB",
                "serial": serial,
                "device_uuid": f"GPU-{serial:>036}",
            },
            **{"gpu_index": str(index), "pci_address": f"00000000:{index:02}:00.0"},
            **{"torch": f"2.{13 + quarter}.0", "driver": "580.65", "runtime": "13.0"},
            **{"python": "3.12.3", "backend": "nccl", "nccl": "2.29.3", "transport": "ib"},
        }

    def _figures(self, device: int, day: int, software: float) -> dict[str, float]:
        gauss, deviation = self._dice.gauss, software * self.noise
        figures = {name: v * gauss(software, deviation) for name, v in self._speeds[device].items()}
        figures[measurements.MATMUL] *= 1 - self.lost(device, day)
        return figures


def play(fleet: Fleet, path: Path, days: int = DAYS) -> dict[str, int]:
    """By serial, the day on which a device was first flagged. Each night looks, as a run does."""
    history, flagged = History(path), dict[str, int]()
    for day in range(days):
        history.add([fleet.night(day)])
        for drift in history.drifts():
            flagged.setdefault(drift.serial, day)
    return flagged


def _costs(fleet: Fleet, path: Path, day: int) -> tuple[float, float]:
    """Processor seconds to add one more night, and the same with the search for drift."""
    history, results, began = History(path), fleet.night(day), time.process_time()
    history.add([results])
    adding = time.process_time() - began
    history.drifts()
    return adding, time.process_time() - began


def _declining(seed: int) -> Fleet:
    devices = random.Random(seed).sample(range(NODES * PER_NODE), 3)
    return Fleet(NODES, seed, dict(zip(devices, (0, 85, 180), strict=True)))


def _seconds(*arguments: str) -> tuple[float, float]:
    """Of a whole command, by the clock and of the processor."""
    began = time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*MESHPROOF, *arguments], **quiet)  # type: ignore[call-overload]
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"meshproof {' '.join(arguments)} failed")
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime


def rows(runs: int, seed: int = 0) -> Iterator[Row]:
    fleet, name = _declining(seed), f"a simulated year of {NODES} nodes"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.db")
        flagged, where = play(fleet, path), (f"--history={path}", f"--out={folder}")
        for what, node in (("`history`", ()), ("`history NODE`", ("gpu-17",))):
            clock, used = zip(
                *(_seconds("history", *node, *where) for _ in range(runs)), strict=True
            )
            yield Row(f"{name}: {what}, against its limit", "s", clock, [2.0] * runs, 1)
            yield Row(f"{name}: {what}, processor against clock", "s", used, clock)
        raw = 4e-6 * DAYS * NODES * PER_NODE * len(TYPICAL)
        yield Row(
            f"{name}: the file, against its numbers", "MB", [path.stat().st_size / 1e6], [raw]
        )
        play(fleet, young := Path(folder, "young.db"), _YOUNG)
        # By turns, so that the machine's load weighs on both alike.
        late, early = zip(
            *(
                (_costs(fleet, path, DAYS + day), _costs(fleet, young, _YOUNG + day))
                for day in range(_COMPARED)
            ),
            strict=True,
        )
    for place, what in enumerate(("adding a run", "and finding drift")):
        end, start = ([each[place] for each in costs] for costs in (late, early))
        yield Row(f"{name}: {what}, at its end against its start", "s", end, start, 1.2)
    for device, since in fleet.declines.items():
        lost = 100 * fleet.lost(device, flagged.pop(fleet.serial(device), DAYS))
        yield Row(f"{name}: loss when flagged, declining from day {since}", "%", [lost], [10], 1)
    yield Row(f"{name}: healthy devices ever flagged", "", [len(flagged)], [1], 1)


if __name__ == "__main__":
    for row in rows(3, int(sys.argv[1])):
        print(*row.cells(), sep=" | ")

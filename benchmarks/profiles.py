"""The profiles on 4 CPU ranks, in floors: bare torchrun with one all-reduce."""

import os
import socket
import subprocess
import sys
import time

from benchmarks.table import STAGED, Ran, Row, passing_run

_WORLD = ("--device=cpu", "--ranks-per-node=4")
_CORE = "-mcore"
_TARGETS = {_CORE: 5, "--profile=smoke": 2.5, "--profile=standard": 13}


def floor() -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", *meeting]
    began = time.monotonic()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([*torchrun, STAGED / "floor.py"], env=environment, check=True)
    return time.monotonic() - began


def rows(runs: int) -> list[Row]:
    ran: dict[str, list[Ran]] = {selection: [] for selection in _TARGETS}
    floors: dict[str, list[float]] = {selection: [] for selection in _TARGETS}
    after = floor()
    for selection in [*_TARGETS] * runs:
        ran[selection].append(passing_run(*_WORLD, selection))
        before, after = after, floor()  # a shared machine's speed drifts within minutes
        floors[selection].append((before + after) / 2)
    seconds = {selection: [each.seconds for each in ran[selection]] for selection in _TARGETS}
    harness = [_seconds_per_empty_case() * len(core.results["cases"]) for core in ran[_CORE]]
    return [
        *(
            Row(f"`run {s}`, against the floor", "s", seconds[s], floors[s], most)
            for s, most in _TARGETS.items()
        ),
        Row(
            "as many empty cases as `core` has, against its run", "s", harness, seconds[_CORE], 0.01
        ),
    ]


def _seconds_per_empty_case() -> float:
    empty = passing_run(*_WORLD, f"--checks={STAGED / 'empty.py'}", "-mempty").results
    return float(empty["seconds_tested"] / len(empty["cases"]))

"""The profiles on 4 CPU ranks, in floors: bare torchrun with one all-reduce."""

import os
import socket
import subprocess
import sys
import time

from benchmarks.table import STAGED, Row, passing_run

_WORLD = ("--device=cpu", "--ranks-per-node=4")
_TARGETS = {"-mcore": 5.5, "--profile=smoke": 3, "--profile=standard": 12}


def floor() -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", *meeting]
    began = time.monotonic()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([*torchrun, STAGED / "floor.py"], env=environment, check=True)
    return time.monotonic() - began


def rows(runs: int) -> list[Row]:
    seconds: dict[str, list[float]] = {selection: [] for selection in _TARGETS}
    floors, harness = [], []
    for _ in range(runs):
        floors.append(floor())
        ran = {selection: passing_run(*_WORLD, selection) for selection in _TARGETS}
        for selection, each in ran.items():
            seconds[selection].append(each.seconds)
        empty = passing_run(*_WORLD, f"--checks={STAGED / 'empty.py'}", "-mempty").results
        cases = len(ran["-mcore"].results["cases"])
        harness.append(empty["seconds_tested"] / len(empty["cases"]) * cases)
    return [
        *(
            Row(f"`run {s}`, against the floor", "s", seconds[s], floors, most)
            for s, most in _TARGETS.items()
        ),
        Row(
            "as many empty cases as `core` has, against its run",
            "s",
            harness,
            seconds["-mcore"],
            0.01,
        ),
    ]

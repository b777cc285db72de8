"""`meshproof gate` against the floor, and how its steps grow with the nodes."""

import contextlib
import ctypes
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.profiles import floor
from benchmarks.table import MESHPROOF, STAGED, Row

_PR_SET_CHILD_SUBREAPER = 36
_FEW, _MANY = 6, 12  # nodes. From five on, a node has all its partners, and both make a 2D mesh


def gate(nodes: int, *arguments: str) -> str:
    """What all nodes printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--address=127.0.0.1", f"--port={free.getsockname()[1]}", f"--nodes={nodes}"]
    with tempfile.TemporaryDirectory() as folder:
        command = [*MESHPROOF, "gate", "--device=cpu", f"--out={folder}", *meeting, *arguments]
        with (printed := Path(folder, "printed.txt")).open("ab") as log:
            started = [
                subprocess.Popen([*command, f"--node-rank={n}"], stdout=log) for n in range(nodes)
            ]
        if any([node.wait() for node in started]):  # noqa: C419 (it must wait for all)
            sys.exit(f"a gate that was to be measured did not pass:\n{printed.read_text()}")
        return printed.read_text()


def _cost(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and CPU seconds. Ranks outlive their torchrun, so this process adopts them."""
    adopt = ctypes.CDLL(None).prctl
    adopt(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before, began = os.times(), time.monotonic()
    work()
    seconds = time.monotonic() - began
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    adopt(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return seconds, sum(os.times()[2:4]) - sum(before[2:4])


def steps(nodes: int) -> tuple[int, int]:
    """Its cases, and the collectives of its busiest rank."""
    counting = f"--checks={STAGED / 'collectives_issued.py'}"
    patient = ("--silence-timeout=120", "--case-timeout=20m", "--timeout=1h")  # they share cores
    printed = gate(nodes, "--ranks-per-node=1", counting, *patient)
    issued = re.findall(r"\[rank (\d+)\] collectives issued (\d+)", printed)
    return sum(rank == "0" for rank, _ in issued) - 1, max(int(count) for _, count in issued)


def rows(runs: int) -> list[Row]:
    gates, floors, after = [], [], _cost(floor)
    for _ in range(runs):
        gates.append(_cost(lambda: gate(1, "--ranks-per-node=4")))
        before, after = after, _cost(floor)
        floors.append([(one + other) / 2 for one, other in zip(before, after, strict=True)])
    timed = (
        Row(f"`gate`, against the floor{how}", "s", own, base, 2)
        for how, own, base in zip(
            ("", ", in CPU time"), zip(*gates, strict=True), zip(*floors, strict=True), strict=True
        )
    )
    counted = (
        Row(f"the gate's {what}: {_MANY} nodes against {_FEW}", "", [many], [few], 1)
        for what, few, many in zip(
            ("cases", "collectives of a rank"), steps(_FEW), steps(_MANY), strict=True
        )
    )
    return [*timed, *counted]

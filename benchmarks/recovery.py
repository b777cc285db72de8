"""How soon a crash or a hang is named, and the next case is under way, on 2 nodes x 2 ranks."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import MESHPROOF, STAGED, Row

CASE_TIMEOUT = 5
TROUBLES = {"crash": 5, "exception": 5, "hang": CASE_TIMEOUT + 10}  # seconds to name each
START_UP = "the first world's start-up"


def measure(out: Path) -> dict[str, float]:
    """Seconds, from the times at which the runner prints its lines."""
    command = [
        *(*MESHPROOF, "run", "--device=cpu", f"--out={out}"),
        *("--nodes=2", "--ranks-per-node=2", f"--case-timeout={CASE_TIMEOUT}"),
        *(f"--checks={STAGED / 'troubles.py'}", "-mtroubles"),
    ]
    launched = time.time()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as runner:
        assert runner.stdout
        printed = [(time.time(), line) for line in runner.stdout]
    cases = json.loads((out / "results.json").read_text())["cases"]
    if [case["culprits"] for case in cases] != [[3], [3], [3], []]:
        sys.exit("the troubles were not all named:\n" + "".join(line for _, line in printed))

    named = [next(at for at, line in printed if case["id"] in line) for case in cases]
    log = (out / "logs" / "node-1.log").read_text()
    triggered = [float(at) for at in re.findall(r"\] triggered at ([\d.]+)", log)]
    begun = [*triggered, named[-1] - cases[-1]["seconds"]]
    seconds = {START_UP: begun[0] - launched}
    for index, trouble in enumerate(TROUBLES):
        seconds[f"{trouble} named"] = named[index] - triggered[index]
        seconds[f"next case after the {trouble}"] = begun[index + 1] - named[index]
    return seconds


def rows(runs: int) -> Iterator[Row]:
    found = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as out:
            found.append(measure(Path(out)))
    start_ups = [each[START_UP] for each in found]
    for trouble, limit in TROUBLES.items():
        named = [each[f"{trouble} named"] for each in found]
        yield Row(f"{trouble} named, against its limit", "s", named, [limit] * runs, 1)
        what = f"next case after the {trouble}"
        yield Row(f"{what}, against {START_UP}", "s", [each[what] for each in found], start_ups, 2)

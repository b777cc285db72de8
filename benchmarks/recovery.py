"""How soon a crash or a hang is named, and the next case is under way, on 2 nodes x 2 ranks."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

RUNS = 3
CASE_TIMEOUT = 5
TROUBLES = ("crash", "exception", "hang")


def measure(out: Path) -> dict[str, float]:
    """Seconds, from the times at which the runner prints its lines."""
    command = [
        *(sys.executable, "-m", "meshproof", "run", "--device=cpu", f"--out={out}"),
        *("--nodes=2", "--ranks-per-node=2", f"--case-timeout={CASE_TIMEOUT}"),
        *(f"--checks={Path(__file__).with_name('staged.py')}", "-mstaged"),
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
    struck = [float(at) for at in re.findall(r"\] struck at ([\d.]+)", log)]
    begun = [*struck, named[-1] - cases[-1]["seconds"]]
    seconds = {"first world's start-up": begun[0] - launched}
    for index, trouble in enumerate(TROUBLES):
        seconds[f"{trouble} named"] = named[index] - struck[index]
        seconds[f"next case after the {trouble}"] = begun[index + 1] - named[index]
    return seconds


def limit(what: str, start_up: float) -> float:
    if what.startswith("next case"):
        return 2 * start_up
    return CASE_TIMEOUT + 10 if what.startswith("hang") else 5


def main() -> None:
    seconds, ratios = defaultdict(list), defaultdict(list)
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as out:
            (baseline, start_up), *figures = measure(Path(out)).items()
        seconds[baseline].append(start_up)
        for what, figure in figures:
            seconds[what].append(figure)
            ratios[what].append(figure / limit(what, start_up))
    table = Table(f"median of {RUNS} runs", "seconds", "share of its limit", "worst share")
    for what, values in seconds.items():
        shares = [f"{pick(ratios[what]):.2f}" for pick in (statistics.median, max) if ratios[what]]
        table.add_row(what, f"{statistics.median(values):.1f}", *shares)
    Console().print(table)


if __name__ == "__main__":
    main()

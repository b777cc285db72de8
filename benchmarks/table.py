"""What every benchmark gives: figures, each beside a baseline from the same run."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STAGED = Path(__file__).with_name("staged")
MESHPROOF = (sys.executable, "-m", "meshproof")


@dataclass(frozen=True)
class Row:
    what: str
    unit: str
    figures: Sequence[float]
    baselines: Sequence[float]  # one beside each figure
    most: float | None = None  # of their ratio
    least: float = 0.0

    def cells(self) -> list[str]:
        ratio = statistics.median(f / b for f, b in zip(self.figures, self.baselines, strict=True))
        shown = [f"{statistics.median(v):.4g} {self.unit}" for v in (self.figures, self.baselines)]
        if self.most is None:
            return [self.what, *shown, f"{ratio:.3g}", "", ""]
        target = f"{self.least:g} to {self.most:g}" if self.least else f"{self.most:g}"
        met = "yes" if self.least <= ratio <= self.most else "NO"
        return [self.what, *shown, f"{ratio:.3g}", target, met]


@dataclass(frozen=True)
class Ran:
    seconds: float
    results: dict[str, Any]
    logs: list[str]  # of each node


def passing_run(*arguments: str) -> Ran:
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        command = [*MESHPROOF, "run", *arguments, f"--out={folder}"]
        done = subprocess.run(command, capture_output=True, text=True)
        seconds, out = time.monotonic() - began, Path(folder)
        if done.returncode:
            sys.exit(f"a run that was to be timed did not pass:\n{done.stdout}{done.stderr}")
        logs = [log.read_text() for log in sorted(out.glob("logs/node-*.log"))]
        return Ran(seconds, json.loads((out / "results.json").read_text()), logs)

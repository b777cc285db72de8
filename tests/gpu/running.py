"""Runs one command to its end or its deadline, and reads the results that it leaves."""

import json
import subprocess
import time
from dataclasses import dataclass

GRACE_SECONDS = 10  # for a runner that was told to stop to write its reports


@dataclass(frozen=True)
class Ended:
    code: int
    seconds: float
    results: dict | None = None
    last_words: str = ""
    cut_short: str = ""  # why
    interrupted: bool = False


def run(command, folder, environment, seconds):
    saved, terminal = folder / "results.json", folder / "terminal.txt"
    folder.mkdir(parents=True, exist_ok=True)
    saved.unlink(missing_ok=True)  # an earlier pass must not stand in for this run
    began, cut_short, interrupted = time.monotonic(), "", False
    with terminal.open("wb") as log:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        cut_short = f"it was stopped at its deadline, after {seconds:.0f} s"
    except KeyboardInterrupt:
        cut_short, interrupted = "it was interrupted", True
    finally:
        _stop(process)
    return Ended(
        process.returncode,
        time.monotonic() - began,
        json.loads(saved.read_text()) if saved.exists() else None,
        terminal.read_text(errors="replace").strip().rpartition("\n")[2],
        cut_short,
        interrupted,
    )


def _stop(process):
    """However the runner ends, its nodes see their lifelines close, and end their ranks."""
    process.terminate()
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()

"""Drives meshproof as a user does: as a process, reading what it leaves in `--out`."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MESHPROOF = [sys.executable, str(ROOT / "runner.py")]
NODE = [sys.executable, str(ROOT / "meshproof/node/boot.py"), "meshproof.node.supervisor.main"]
STAGED = ROOT / "tests" / "staged"
REPORTS = ("junit.xml", "results.json", "report.html", "summary.md", "metrics.prom")


@dataclass
class Ran:
    code: int
    output: str  # standard output, then standard error
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def cases(self):
        return {case["id"]: case for case in self.results["cases"]}

    def case(self, part):
        """The one case whose id holds `part`."""
        (found,) = (case for name, case in self.cases.items() if part in name)
        return found

    def statuses(self):
        return {name: case["status"] for name, case in self.cases.items()}


class Running:
    """A meshproof process, whose output can be watched while it runs."""

    def __init__(self, arguments, folder, env=None, command=MESHPROOF):
        folder.mkdir(parents=True, exist_ok=True)
        self.out, self.log = folder / "results", folder / "terminal.txt"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)],
                cwd=folder,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, holds, what):
        def holds_or_ended():
            ended = self.process.poll() is not None
            if not (held := holds()):
                assert not ended, f"it ended before {what}:\n{self.output}"
            return held

        return eventually(holds_or_ended, what)

    def wait_for_log(self, text, node=0):
        log = self.out / "logs" / f"node-{node}.log"
        self.wait_for(lambda: log.exists() and text in log.read_text(), f"'{text}' in {log.name}")

    def finish(self, timeout=1200):
        try:
            code = self.process.wait(timeout)
        finally:
            self.process.kill()
        assert "Traceback (most recent call last)" not in self.output, self.output
        return Ran(code, self.output, self.out)


def meshproof(*arguments, folder, env=None):
    """Runs in `folder`, so the reports land in `folder/results`."""
    return Running(arguments, folder, env).finish()


def eventually(holds, what, seconds=300):
    """The limit only keeps a broken test from hanging. It is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (held := holds()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return held


def outside_file(name):
    """A schema or a CRD that others publish, and that this repository does not copy."""
    path = Path(os.environ.get("TEST_DATA") or ROOT.parent / "shared" / "data") / name
    if not path.exists():
        pytest.skip(f"{name} is not in {path.parent}: set TEST_DATA to a folder that holds it")
    return path


def staged(name):
    """The arguments that run one file of `tests/staged`, and nothing else."""
    return ["--device=cpu", f"--checks={STAGED / name}.py", f"-m{name}"]

"""`meshproof report` on a log of 2 GB that holds one small run, against that run's log alone."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import MESHPROOF, STAGED, Row, passing_run

_BYTES = 2 * 10**9
_LIMIT = 300.0  # MB
_OTHER_LINES = (
    b"2027-01-01T00:00:00Z [build] step 1234 of 9999, loss 2.3456, all is well\n" * 10_000
)
# From a small process, since a child's peak starts at its parent's size.
_PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_megabytes(log: Path) -> float:
    command = [*MESHPROOF, "report", str(log), f"--out={log.parent / 'results'}"]
    done = subprocess.run([sys.executable, "-c", _PEAK_OF, *command], capture_output=True)
    if done.returncode:
        sys.exit(f"the report of {log.name} did not pass")
    return int(done.stdout) / 1024


def rows(runs: int) -> Iterator[Row]:
    ran = passing_run(
        "--device=cpu", "--ranks-per-node=1", f"--checks={STAGED / 'empty.py'}", "-mempty"
    )
    lines = ran.logs[0].encode().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.log"), Path(folder, "large.log")
        small.write_bytes(b"".join(lines))
        with large.open("wb") as file:
            for number, line in enumerate(lines, 1):
                file.write(line)
                while file.tell() < _BYTES * number / len(lines):
                    file.write(_OTHER_LINES)
        peaks, alone = ([peak_megabytes(log) for _ in range(runs)] for log in (large, small))
    name = "a log of 2 GB: peak memory to report"
    yield Row(f"{name}, against its records alone", "MB", peaks, alone)
    yield Row(f"{name}, against its limit", "MB", peaks, [_LIMIT] * runs, 1)

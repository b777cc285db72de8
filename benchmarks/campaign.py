"""How many faults beneath the kernels the vote pins, of those that training would meet."""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.table import MESHPROOF, STAGED, passing_run

_WORLD = ("--device=cpu", "--nodes=2", "--ranks-per-node=2")
# The survey slows its rank, which `test_compute` would find.
_TRAINING = ("-mnot health and not device and not sdc and not fabric", "-knot test_compute")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign")
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--survey", type=Path, help="keeps the training families' calls")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        survey = (given.survey or Path(folder, "survey.json")).absolute()
        os.environ.update(SURVEY=str(survey), PYTHONPATH=str(STAGED.parent.parent))
        os.environ.update(CAMPAIGN_FAULTS=str(given.faults), CAMPAIGN_SEED=str(given.seed))
        if not survey.exists():
            passing_run(*_WORLD, f"--checks={STAGED / 'survey.py'}", *_TRAINING)
        trials = (f"--checks={STAGED / 'random_faults.py'}", "-mrandom_faults", f"--out={folder}")
        options = (f"--seed={given.seed}", f"--max-restarts={given.faults}")
        subprocess.run([*MESHPROOF, "run", *_WORLD, *trials, *options], capture_output=True)
        cases = json.loads(Path(folder, "results.json").read_text())["cases"]
        print(f"{len(cases)} faults")
    counts = Counter[str]()
    for number, case in enumerate(cases):
        bad = number % 4
        # A rank that crashed or raised has left no account, or only the vote's own notes.
        trial = json.loads(next((note for note in case["notes"] if note.startswith("{")), "{}"))
        struck, pinned = trial.get("struck", True), case["culprits"] == [bad]
        operation = (case["location"] or {}).get("operation")
        counts["changed a value"] += struck
        counts["pinned"] += struck and pinned
        counts["by an error"] += case["status"] == "error"
        counts["failed unharmed"] += not struck and case["status"] != "passed"
        counts["with their operation"] += trial.get("fault", "").startswith(f"{operation}.")
        counts["found by device"] += trial.get("device", False)
        counts["healthy ranks named"] += len({*case["culprits"], *case["disputed"]} - {bad})
        if struck and not pinned:
            print(f"missed: {trial.get('fault', case['id'])} {case['message']}")
        elif case["status"] == "error":
            print(f"by an error: {case['id']} {case['message']}")
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))


if __name__ == "__main__":
    main()

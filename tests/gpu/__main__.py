"""Runs the suite on one GPU. Exits with 0 if every stage got its right result, 1 if one did not,
2 for wrong usage, and 3 if there is no GPU or a package is missing."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.gpu import device, driver, packages, stages
from tests.gpu.errors import CannotRun


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    names = ", ".join(stages.NAMES)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {names}; by default all")
    parser.add_argument("--out", type=Path, default=Path("results/gpu"), metavar="DIR")
    parser.add_argument("--seconds", type=int, default=580, help="for the whole; by default 580")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.stages if name not in stages.NAMES]:
        parser.error(f"there is no stage called {unknown[0]}: choose from {names}")
    if arguments.seconds <= 0:
        parser.error("--seconds must be above 0")
    return arguments


def main():
    arguments = parse()
    deadline, out = time.monotonic() + arguments.seconds, arguments.out.expanduser()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (out / driver.TABLE).unlink(missing_ok=True)  # an earlier pass must not outlive a refusal
    found = device.find()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="meshproof-gpu-") as unpacked:
        # A user's own MESHPROOF_ON would send the stages to a cluster.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("MESHPROOF_")}
        environment |= device.only_the_first(found)
        environment |= {"PYTHONPATH": packages.provide(Path(unpacked)), "PYTHONUNBUFFERED": "1"}
        print(f"on {found.name}, with torch {found.torch}", flush=True)
        plan = stages.plan(found, arguments.stages or stages.NAMES)
        return driver.drive(plan, found, out, environment, deadline)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CannotRun, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(3)
    except KeyboardInterrupt:
        sys.exit(130)

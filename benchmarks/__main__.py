"""`make bench`: each figure beside its baseline, as a Markdown table."""

import argparse
import compileall
import importlib
import os
from pathlib import Path

_LOCAL = (
    *("profiles", "vote", "gate", "bandwidth", "scale", "large_log", "traffic", "recovery"),
    *("history", "throughput"),
)
_ON_A_CLUSTER = ("pods", "fleet")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(_LOCAL + _ON_A_CLUSTER)}")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many")
    given = parser.parse_args()
    if unknown := set(given.names) - {*_LOCAL, *_ON_A_CLUSTER}:
        parser.error(f"there is no benchmark called {', '.join(unknown)}")
    for package in ("meshproof", "suite"):  # as pip leaves them, and as torch is in the floor
        compileall.compile_dir(Path(__file__).parent.with_name(package), quiet=1)
    print("| what | figure | baseline | ratio | target | met |", "| --- " * 6 + "|", sep="\n")
    for name in given.names or _LOCAL + _ON_A_CLUSTER:
        if name in _ON_A_CLUSTER and not os.environ.get("TEST_KUBECONFIG"):
            print(f"| {name}: NOT RUN, since TEST_KUBECONFIG names no cluster | | | | | |")
            continue
        for row in importlib.import_module(f"benchmarks.{name}").rows(given.runs):
            print(f"| {' | '.join(row.cells())} |", flush=True)


main()

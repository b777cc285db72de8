"""The tokens per second that `throughput` reports, against a bare loop in the same world."""

import statistics

from benchmarks.table import STAGED, Row, passing_run

# A CPU's six steps of `standard` are over too soon for two loops to meet the same machine.
_WORLD = ("--device=cpu", "--ranks-per-node=4", "--profile=burn-in")


def rows(runs: int) -> list[Row]:
    reported, bare = [], []
    for _ in range(runs):
        checks = (f"--checks={STAGED / 'bare_training.py'}", "-k", "test_tokens or bare_training")
        ranks = passing_run(*_WORLD, *checks).results["ranks"]
        reported.append(statistics.median(rank["figures"]["tokens_per_second"] for rank in ranks))
        bare.append(statistics.median(float(rank["facts"]["bare_training"]) for rank in ranks))
    what = "reported tokens per second, against a bare loop"
    return [Row(what, "tokens/s", reported, bare, 1.1, 0.9)]

"""The bus bandwidth that `fabric` reports, against a bare loop in the same world."""

from benchmarks.table import STAGED, Row, passing_run


def rows(runs: int) -> list[Row]:
    reported, bare = [], []
    for _ in range(runs):
        checks = (f"--checks={STAGED / 'bare_loop.py'}", "-k", "all_reduce_sum or bare_loop")
        results = passing_run("--device=cpu", "--ranks-per-node=4", *checks).results
        reported.append(results["curves"][0]["bandwidths"][-1])
        bare.append(min(float(rank["facts"]["bare_loop"]) for rank in results["ranks"]))
    return [Row("reported bus bandwidth, against a bare loop", "GB/s", reported, bare, 1.1, 0.9)]

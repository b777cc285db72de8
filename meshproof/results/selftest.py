"""The results of a run in which faults were planted."""

from dataclasses import replace

from meshproof.results.model import Results


def as_selftest(results: Results) -> Results:
    return replace(results, caveats=("faults were planted on purpose", *results.caveats))

"""Whether a node's passes are hard enough to clear one of its failures."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from meshproof.analysis import coverage
from meshproof.analysis.fleet.speeds import SpeedBaseline
from meshproof.core.coverage import Coverage, OpenFailure
from meshproof.core.measurements import METRICS, PAIR
from meshproof.core.results import Rank, check_of
from meshproof.core.text import some_of

_NOT_RUN = "was not run on it. Choose that too, or waive it"
_AVOIDS_A_PATH = re.compile(r"[NR]CCL_(\w+_DISABLE=0*[1-9]|\w+_ENABLE=0|NET=socket)", re.IGNORECASE)


class Pass(Protocol):
    """A run that a node has passed."""

    @property
    def nodes(self) -> Collection[str]: ...
    @property
    def ranks(self) -> Mapping[str, Sequence[Rank]]: ...
    @property
    def checks(self) -> frozenset[str]: ...
    @property
    def waived_metrics(self) -> frozenset[str]: ...
    def coverage_of(self, name: str) -> Coverage: ...


def of_speeds(
    failures: Sequence[OpenFailure], ranks: Sequence[Rank], baseline: SpeedBaseline
) -> list[OpenFailure]:
    """The metrics that a node with these failures must also be shown to be fast enough in."""
    metrics = list(baseline.shortfalls(ranks))
    # Two ends by themselves have no other link to compare theirs with.
    if any(each.peer for each in failures) and baseline.knows(PAIR):
        metrics.append(PAIR)
    listed = {check for each in failures for check in each.checks}
    return [OpenFailure((metric,), Coverage()) for metric in metrics if metric not in listed]


def is_excused(failure: OpenFailure, waived: Iterable[OpenFailure]) -> bool:
    """Whether it has come back under a waiver, which may record it with more cases or load."""
    return any(each == failure or set(each.checks) & set(failure.checks) for each in waived)


def lack(name: str, failure: OpenFailure, passes: Sequence[Pass], baseline: SpeedBaseline) -> str:
    """What the node's passes lack to clear the failure. Empty if they clear it."""
    if failure.peer:
        passes = [run for run in passes if failure.peer in run.nodes]
        if not passes:
            return f"it has not passed with {failure.peer}, the other end of its link"
    for check in failure.checks or ("",):
        lacks = [_lack_in(run, name, check, failure, baseline) for run in passes]
        if all(lacks):  # the most telling is that of a run which had the check
            lacks.sort(key=lambda each: each.endswith(_NOT_RUN))
            return lacks[0] if lacks else "it has not passed since"
    return ""


def _lack_in(
    run: Pass, name: str, check: str, failure: OpenFailure, baseline: SpeedBaseline
) -> str:
    ranks = measured = run.ranks.get(name, [])
    done, needs = run.coverage_of(name), replace(failure.needs, variables=None)
    # Another selection will do if it has the very cases. Ids may differ with the world's size.
    if run.checks.issuperset(each for each in failure.cases if check_of(each) == check):
        needs = replace(needs, selection=None)
    if check in METRICS:
        if not (measured := [rank for rank in ranks if check in rank.figures]):
            return f"the check of its {METRICS[check].title} {_NOT_RUN}"
        if check in run.waived_metrics:
            needs = replace(needs, expect=())
        elif slow := baseline.shortfalls(ranks).get(check):
            return f"it has not passed at full speed: {slow}"
    elif check and check not in run.checks:
        return f"{check} {_NOT_RUN}"
    gap = coverage.shortfall(done, needs, measured) or _detours(done, failure.needs)
    return gap and f"it has not passed {gap}, as a test must to clear it"


def _detours(done: Coverage, needs: Coverage) -> str:
    """Tuning may be the repair. But a bad NIC also passes once InfiniBand is turned off."""
    if needs.variables is None:
        return ""
    added = (each for each in done.variables or () if each not in needs.variables)
    avoiding = list(filter(_AVOIDS_A_PATH.match, added))
    return f"without {some_of(avoiding)}" if avoiding else ""

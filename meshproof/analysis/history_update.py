"""What `--history` adds to a run's results."""

from dataclasses import replace

from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import RUNNER, HistoryUpdated
from meshproof.core.results import Results, Verdict


def with_history(results: Results, record_set: RecordSet) -> Results:
    """A drift changes no verdict. A run that could not be kept does not pass, or none would see."""
    if not (updated := record_set.first(HistoryUpdated, RUNNER)):
        return results
    results = replace(results, drifts=updated.drifts)
    if not updated.problem:
        return results
    if results.verdict is Verdict.PASS:
        results = replace(results, verdict=Verdict.INCOMPLETE, reason=updated.problem)
    return replace(results, problems=(*results.problems, updated.problem))

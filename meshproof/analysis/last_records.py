"""What the runner's last records add to the results: those of `--baseline` and `--history`."""

from dataclasses import replace

from meshproof.analysis.baseline import with_comparison
from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import RUNNER, Comparison, HistoryUpdated
from meshproof.core.results import Results, Verdict


def with_last_records(results: Results, record_set: RecordSet) -> Results:
    """A drift changes no verdict. A run that could not be kept does not pass, or none would see."""
    if compared := record_set.first(Comparison, RUNNER):
        results = with_comparison(results, compared)
    if not (updated := record_set.first(HistoryUpdated, RUNNER)):
        return results
    results = replace(results, drifts=updated.drifts)
    if not updated.problem:
        return results
    if results.verdict is Verdict.PASS:
        results = replace(results, verdict=Verdict.INCOMPLETE, reason=updated.problem)
    return replace(results, problems=(*results.problems, updated.problem))

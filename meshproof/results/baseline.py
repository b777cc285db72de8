"""What `--baseline` adds to a run's results."""

from dataclasses import replace

from meshproof.records import Compared
from meshproof.results.model import Case, Results, Status, Verdict
from meshproof.text import counted, one_line, printable

CASE = "baseline::no_regression"


def verdict_of(compared: Compared) -> Verdict:
    if any(change.regression for change in compared.changes):
        return Verdict.FAIL
    return Verdict.INCOMPLETE if compared.obstacle else Verdict.PASS


def with_comparison(results: Results, compared: Compared) -> Results:
    """A regression fails the run, and says nothing of any node."""
    worse = [f"{c.subject}: {c.old} -> {c.new}" for c in compared.changes if c.regression]
    case, verdict = Case(CASE, Status.PASSED), verdict_of(compared)
    if worse:
        message = f"{counted(len(worse), 'regression')} since {compared.baseline}; {worse[0]}"
        detail = printable("\n".join(worse))
        case = Case(CASE, Status.FAILED, message=one_line(message), detail=detail)
    elif compared.obstacle:
        message = f"cannot be compared with {compared.baseline}: {compared.obstacle}"
        case = Case(CASE, Status.NOT_RUN, message=one_line(message))
    results = replace(results, cases=(*results.cases, case), comparison=compared)
    if verdict not in (Verdict.PASS, results.verdict) and results.verdict is not Verdict.FAIL:
        return replace(results, verdict=verdict, reason=case.message)
    if results.verdict is Verdict.PASS:
        said = f"{results.reason}; no regression since {compared.baseline}"
        return replace(results, reason=one_line(said))
    return results

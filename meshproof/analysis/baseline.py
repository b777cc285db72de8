"""A comparison's verdict and words, and what `--baseline` adds to a run's results."""

from dataclasses import replace

from meshproof.analysis import units
from meshproof.core.records import Change, ComparedFigure, Comparison
from meshproof.core.results import Case, CaseKind, Results, Status, Verdict
from meshproof.core.text import counted, one_line, printable

CASE = "baseline::no_regression"
HEADS = ("figure", "before", "after", "unit", "change", "band")
SAME_ENVIRONMENT = "nothing changed in the environment, as far as the two runs record it"

_ABSENT = "-"


def verdict_of(compared: Comparison) -> Verdict:
    if any(change.regression for change in compared.changes):
        return Verdict.FAIL
    return Verdict.INCOMPLETE if compared.obstacle else Verdict.PASS


def comparison_line(compared: Comparison) -> str:
    if worse := sum(change.regression for change in compared.changes):
        return one_line(f"{counted(worse, 'regression')} since {compared.baseline}")
    if compared.obstacle:
        return one_line(f"cannot be compared with {compared.baseline}: {compared.obstacle}")
    return one_line(f"no regression since {compared.baseline}")


def change_line(change: Change) -> str:
    return f"{change.subject}: {change.old} -> {change.new}"


def cells(figure: ComparedFigure) -> tuple[str, ...]:
    """One for each of HEADS."""
    old, new = figure.old, figure.new
    return (
        one_line(figure.subject, 80),
        *(_ABSENT if value is None else units.amount(value) for value in (old, new)),
        one_line(figure.unit),
        f"{new / old - 1:+.1%}" if old and new is not None else _ABSENT,
        "not judged" if figure.band is None else f"{figure.band * 100:g}%",
    )


def with_comparison(results: Results, compared: Comparison) -> Results:
    """A regression fails the run, and says nothing of any node."""
    verdict, line = verdict_of(compared), comparison_line(compared)
    case = Case(CASE, Status.PASSED)
    if worse := [change_line(change) for change in compared.changes if change.regression]:
        message, detail = one_line(f"{line}; {worse[0]}"), printable("\n".join(worse))
        case = Case(CASE, Status.FAILED, message=message, detail=detail)
    elif compared.obstacle:
        case = Case(CASE, Status.NOT_RUN, message=line)
    case = replace(case, kind=CaseKind.BASELINE)
    results = replace(results, cases=(*results.cases, case), comparison=compared)
    if verdict not in (Verdict.PASS, results.verdict) and results.verdict is not Verdict.FAIL:
        return replace(results, verdict=verdict, reason=case.message)
    if results.verdict is Verdict.PASS:
        return replace(results, reason=one_line(f"{results.reason}; {line}"))
    return results

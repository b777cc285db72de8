"""Says where a mismatch came from, by what the ranks found when its case ran again under audit."""

from collections.abc import Sequence
from dataclasses import replace

from meshproof.core.records import Audit, AuditResult, CaseEnded, Location, Outcome, RankStatus
from meshproof.core.results import Case, Cause, Status
from meshproof.core.text import name_ranks, one_line, some_of


def with_audit(case: Case, parts: Sequence[CaseEnded], world_size: int) -> Case:
    audits = [audit for part in parts for audit in part.audits]
    if case.status is not Status.FAILED or not case.relayed or len(audits) < world_size:
        return case
    result = min((each.result for each in audits), key=list(AuditResult).index)
    found = [each for each in audits if each.result is result]
    ranks, first = tuple(sorted(each.rank for each in found)), found[0]
    operations = {each.location and each.location.operation for each in found}
    if result is AuditResult.WRONG_OPERATION and len(found) == world_size > 1 == len(operations):
        result = AuditResult.WRONG_ON_PEER_TOO
    if result is AuditResult.WRONG_OPERATION:
        message = f"{first.message} ({name_ranks(ranks)}), which explains {case.message}"
        named = replace(case, culprits=ranks, relayed=False, location=_located(case, first))
        return replace(named, cause=Cause.DEVICE, message=one_line(message))
    if result is AuditResult.WRONG_ON_PEER_TOO:
        case = replace(case, location=_located(case, first))
    cause, why = _cause(result, found, [outcome for part in parts for outcome in part.outcomes])
    in_plan = cause is Cause.SOFTWARE and result is AuditResult.RIGHT and first.of_own_check
    return replace(case, cause=cause, in_plan=in_plan, message=one_line(f"{case.message}; {why}"))


def _cause(
    result: AuditResult, found: Sequence[Audit], outcomes: Sequence[Outcome]
) -> tuple[Cause | None, str]:
    first, unjudged = found[0], sorted({name for each in found for name in each.unjudged})
    but = f" (but for {some_of(unjudged, 3)}, which the host cannot check)" * bool(unjudged)
    all_right = f"every operation is right on every rank{but}"
    if result is AuditResult.CHANGED_IN_COLLECTIVE:
        return (
            Cause.COLLECTIVE,
            f"{all_right}, and the data changed in a collective: {first.message}",
        )
    if result is AuditResult.WRONG_ON_PEER_TOO:
        return (
            Cause.SOFTWARE,
            f"{first.message}; several ranks are wrong alike, so the software is at fault",
        )
    if not all(each.operations for each in found):
        return None, "the audit could not see its operations"
    if not any(each.failed_again for each in found):
        return None, "it passed when run again with the same seed, so the fault comes and goes"
    if first.of_own_check:
        return Cause.SOFTWARE, f"{all_right}, so the plan is at fault"
    # A fault on the way reaches one rank first, and the others only with a later collective.
    if (
        all(each.ending is RankStatus.FAILED for each in outcomes)
        and len(set(map(_when, outcomes))) == 1
    ):
        return Cause.SOFTWARE, f"{all_right} and all are wrong alike, so the software is at fault"
    return Cause.COLLECTIVE, f"{all_right}, so the data changed in a collective"


def _when(outcome: Outcome) -> object:
    at = outcome.location
    return (at.step, at.phase) if at else outcome.position


def _located(case: Case, audit: Audit) -> Location | None:
    seen = case.location or Location()
    return audit.location and replace(audit.location, step=seen.step, module=seen.module)

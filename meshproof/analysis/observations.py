"""What the records of a failed case hold against each of its culprits."""

from collections.abc import Sequence
from dataclasses import replace

from meshproof.analysis import metrics, votes
from meshproof.core.measurements import Recurrence
from meshproof.core.observations import FailureMode, Observation
from meshproof.core.records import AuditResult, CaseEnded, Outcome, RankStatus
from meshproof.core.results import Case, CaseKind, Cause, Status
from meshproof.core.text import one_line

_LONGEST_TEXT = 300
_IN_THE_AUDIT_TOO = Recurrence(2, 2)


def of_culprits(case: Case, parts: Sequence[CaseEnded]) -> dict[int, Observation]:
    """Each by its own account, since two culprits of one case may have unlike faults."""
    parts = [part for part in parts if part.seed == case.seed]
    outcomes = {rank: each for part in parts for each in part.outcomes for rank in each.ranks}
    slow, voters = metrics.slow_ranks(parts) if case.slow else {}, votes.ballots(parts)
    audits = {
        audit.rank: audit
        for part in parts
        for audit in part.audits
        if audit.result is AuditResult.WRONG_OPERATION and case.cause is Cause.DEVICE
    }
    found = {}
    for rank in case.culprits:
        outcome = outcomes.get(rank, Outcome((rank,), RankStatus.PASSED))
        seen = Observation(
            _mode(case, outcome, rank in voters),
            (case.id,),
            one_line(outcome.message, _LONGEST_TEXT),
            location=outcome.location or case.location,
            recurrence=outcome.recurrence,
            seed=case.seed,
        )
        if audit := audits.get(rank):
            seen = replace(
                seen,
                mode=FailureMode.WRONG_RESULT,
                text=one_line(audit.message, _LONGEST_TEXT),
                location=audit.location,
                recurrence=_IN_THE_AUDIT_TOO,
            )
        elif speed := slow.get(rank):
            seen = replace(
                seen, mode=FailureMode.SLOW, text=speed.text, metric=speed.metric, limit=speed.limit
            )
        found[rank] = seen
    return found


def _mode(case: Case, outcome: Outcome, has_voted: bool) -> FailureMode:
    if case.kind is CaseKind.EXPECTATION:
        return FailureMode.EXPECTATION
    if case.relayed:
        return FailureMode.SAW_IT_FIRST
    if case.status is Status.ERROR:
        hung = outcome.ending is RankStatus.UNFINISHED or outcome.victim
        return FailureMode.HANG if hung else FailureMode.CRASH
    outvoted_elsewhere = has_voted and outcome.ending is RankStatus.PASSED
    wrong = outcome.recurrence or outvoted_elsewhere
    return FailureMode.WRONG_RESULT if wrong else FailureMode.FAILED_CHECK

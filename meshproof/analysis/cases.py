"""One case's status, from every node's record of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from meshproof.analysis.audits import with_audit
from meshproof.analysis.blame_ranks import blame, describe
from meshproof.analysis.health import with_findings
from meshproof.analysis.metrics import slowness
from meshproof.analysis.votes import with_votes
from meshproof.core.grouping import grouped
from meshproof.core.records import CaseEnded, ErrorStats, Outcome, RankStatus
from meshproof.core.results import Case, Status
from meshproof.core.sums import combined
from meshproof.core.text import counted, name_ranks, one_line, printable
from meshproof.core.votes import Tally

_MOST_NOTES = 8


def judge(
    case_id: str, parts: Sequence[CaseEnded], world_size: int, votes: Tally | None = None
) -> Case:
    """Judge one repeat of a case. It passes only with a result from every rank."""
    if not parts:
        return Case(case_id, Status.NOT_RUN)
    outcomes = [outcome for part in parts for outcome in part.outcomes]
    stats = combined(part.tally for part in parts)
    notes = dict.fromkeys(one_line(note) for part in parts for note in part.notes)
    case = Case(
        case_id,
        Status.PASSED,
        seconds=max(part.seconds for part in parts),
        error=stats.error if stats and stats.compared else None,
        bound=stats.bound if stats and stats.compared else None,
        notes=tuple(notes)[:_MOST_NOTES],
        modules=combined(part.measures.modules for part in parts if part.measures),
        injected=combined(part.injected for part in parts),
    )
    cut = next((part.cut for part in parts if part.cut), None)
    advancing = any(part.advancing for part in parts)
    if fault := blame(outcomes, world_size, cut, case.seconds, advancing) or slowness(parts):
        # What differs from the reference may have come from any rank, or from the plan.
        culprits = () if fault.relayed and stats else fault.culprits
        case = replace(
            case,
            status=fault.status,
            message=one_line(fault.message),
            culprits=culprits,
            relayed=fault.relayed,
            slow=fault.slow,
            location=fault.location,
            detail=printable(describe(outcomes, fault.culprits)),
            seed=parts[0].seed,
        )
    else:
        status, message = _without_fault(outcomes, stats, world_size)
        case = replace(case, status=status, message=one_line(message))
    case = with_audit(with_votes(case, parts, votes or {}), parts, world_size)
    return with_findings(case, parts)


def _without_fault(
    outcomes: Sequence[Outcome], stats: ErrorStats | None, world_size: int
) -> tuple[Status, str]:
    endings = {rank: outcome.ending for outcome in outcomes for rank in outcome.ranks}
    finished = {rank for rank, ending in endings.items() if ending.went_well}
    if silent := set(range(world_size)) - finished:
        return Status.NOT_RUN, f"no result from {name_ranks(silent)}"
    messages = {outcome.ending: outcome.message for outcome in reversed(outcomes)}
    if RankStatus.KNOWN in messages:
        return Status.KNOWN, messages[RankStatus.KNOWN]
    if RankStatus.SKIPPED in messages:
        # A case that some ranks left out has not been shown to hold on this world.
        skippers = [rank for rank, ending in endings.items() if ending is RankStatus.SKIPPED]
        where = f" ({name_ranks(skippers)})" if len(skippers) < world_size else ""
        return Status.SKIPPED, messages[RankStatus.SKIPPED] + where
    if stats and not stats.compared:
        return Status.FAILED, "no rank compared anything with the reference"
    if stats and not math.isclose(stats.compared, stats.share, rel_tol=1e-12, abs_tol=0.25):
        return Status.FAILED, (
            f"the ranks together compared {stats.compared} values, where the reference "
            f"has {stats.share:.0f} for them: shards are missing or overlap"
        )
    return Status.PASSED, ""


def judge_repeats(
    case_id: str, parts: Sequence[CaseEnded], world_size: int, votes: Tally | None = None
) -> Case:
    """One bad repeat fails the case, and it has passed only if every repeat has."""
    repeats = grouped((part.repeat, part) for part in parts)
    first = judge(case_id, repeats.get(0, ()), world_size, votes)
    if first.status.is_failure:
        return first
    for repeat in sorted(repeats.keys() - {0}):
        later = judge(case_id, repeats[repeat], world_size)
        if later.status.is_failure:
            where = f"repeat {repeat + 1}, seed {repeats[repeat][0].seed}"
            return replace(later, message=f"{where}: {later.message}")
    if first.status is Status.PASSED:
        # Only the nodes on which a repeat ended in a new way have recorded it.
        for status in (Status.KNOWN, Status.SKIPPED):
            for part in sorted(parts, key=lambda each: each.repeat):
                for outcome in (
                    each for each in part.outcomes if each.ending.value == status.value
                ):
                    message = f"repeat {part.repeat + 1}, seed {part.seed}: {outcome.message}"
                    return replace(first, status=status, message=one_line(message), seed=part.seed)
    return first


def failure_count(cases: Sequence[Case]) -> str:
    failed = sum(case.status.is_failure for case in cases)
    unrun = sum(case.status is Status.NOT_RUN for case in cases)
    return f"{failed} of {counted(len(cases), 'case')} failed" + f", {unrun} not run" * bool(unrun)

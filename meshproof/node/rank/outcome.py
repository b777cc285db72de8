"""How a case ended on this rank, from what it raised and what it noted."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest
import torch.distributed as dist

from meshproof.core.records import Outcome, RankStatus
from meshproof.health import library_errors
from meshproof.node.messages import Report
from meshproof.node.rank import stacks
from meshproof.testing.errors import BrokenDevice, lost_its_peers
from meshproof.testing.evidence import Evidence, Mismatch

_MOST_MISMATCHES_SHOWN = 8


def report(rank: int, evidence: Evidence, error: BaseException | None, seconds: float) -> Report:
    fault = evidence.known_fault
    others = [
        m for m in evidence.mismatches if not (fault and fault.explains([m.message], [m.hint]))
    ]
    outcome = _of_mismatches(rank, others or evidence.mismatches)
    messages = [str(mismatch.message) for mismatch in evidence.mismatches]
    hints = [str(mismatch.hint) for mismatch in evidence.mismatches]
    left_at, unusable = "", False
    if error is not None:
        raised = of_exception(rank, error)
        if raised.ending in (RankStatus.FAILED, RankStatus.RAISED):
            messages.append(raised.message)
            frames = stacks.own_frames(traceback.extract_tb(error.__traceback__))
            left_at = f"{type(error).__name__} {[(f.name, f.lineno) for f in frames]}"
        unusable = raised.victim or isinstance(error, BrokenDevice)
        if (raised.ending is RankStatus.RAISED and not raised.victim) or not evidence.mismatches:
            outcome = raised
    notes = list(map(str, evidence.notes))
    if fault:
        notes.append(f"torch fault '{fault.name}' is expected here: a pass means it did not show")
        if messages and not unusable and fault.explains(messages, hints):
            message = f"known torch fault '{fault.name}': {messages[0]}"
            outcome = Outcome((rank,), RankStatus.KNOWN, message)
    groups = dist.get_pg_count()
    return Report(outcome, seconds, evidence.tally, tuple(notes), left_at, unusable, groups)


def _of_mismatches(rank: int, mismatches: Sequence[Mismatch]) -> Outcome:
    if not mismatches:
        return Outcome((rank,), RankStatus.PASSED)
    first, *later = mismatches
    lines = [str(first.hint)] if first.hint else []
    lines += [f"then {mismatch.message}" for mismatch in later[:_MOST_MISMATCHES_SHOWN]]
    if len(later) > _MOST_MISMATCHES_SHOWN:
        lines.append(f"and {len(later) - _MOST_MISMATCHES_SHOWN} more")
    message, detail = str(first.message), "\n".join(lines)
    failed = Outcome((rank,), RankStatus.FAILED, message, detail, location=first.location)
    return replace(
        failed,
        position=first.position,
        own=first.own,
        order=first.order,
        recurrence=first.recurrence,
    )


def of_exception(rank: int, error: BaseException) -> Outcome:
    if isinstance(error, pytest.skip.Exception):
        return Outcome((rank,), RankStatus.SKIPPED, error.msg or "skipped")
    if isinstance(error, pytest.xfail.Exception):
        return Outcome((rank,), RankStatus.KNOWN, error.msg or "expected to fail")
    frames = stacks.own_frames(traceback.extract_tb(error.__traceback__))
    text = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, BrokenDevice):
        text = str(error).strip()  # the driver's own words
    if isinstance(error, pytest.FixtureLookupError):
        text = f"there is no fixture called '{error.argname}'"
    cause = f"\ncaused by {error.__cause__!r}" if error.__cause__ else ""
    outcome = Outcome((rank,), RankStatus.RAISED, text, f"{stacks.render(frames)}\n{text}{cause}")
    if _is_wrong_result(error, frames):
        message = text.partition(": ")[2] or f"assertion failed {stacks.place(frames[-1])}"
        return replace(outcome, ending=RankStatus.FAILED, message=message)
    causes = _with_causes(error)
    return replace(
        outcome,
        victim=any(map(lost_its_peers, causes)),
        own=isinstance(error, BrokenDevice),
        over_nvlink=any(library_errors.OVER_NVLINK.search(str(each)) for each in causes),
    )


def _with_causes(error: BaseException) -> list[BaseException]:
    """Pipelines and checkpoints wrap the error that a collective gave them."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _is_wrong_result(error: BaseException, frames: list[traceback.FrameSummary]) -> bool:
    """A check's assertion is a wrong result; one of torch's own is an error."""
    if not frames or not isinstance(error, AssertionError | pytest.fail.Exception):
        return False
    source = Path(frames[-1].filename)
    return not _inside_torch(frames) or source.is_relative_to(stacks.TORCH / "testing")


def _inside_torch(frames: list[traceback.FrameSummary]) -> bool:
    return bool(frames) and Path(frames[-1].filename).is_relative_to(stacks.TORCH)

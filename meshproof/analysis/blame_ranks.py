"""Finds the ranks at fault from what each rank saw. One that only waited is never named."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from meshproof.core.records import AbortReason, Location, Outcome, RankStatus
from meshproof.core.results import Status
from meshproof.core.text import name_ranks, one_line

_MOST_GROUPS_SHOWN = 6


@dataclass(frozen=True)
class Blame:
    status: Status
    message: str
    culprits: tuple[int, ...] = ()
    relayed: bool = False
    slow: bool = False
    location: Location | None = None


def blame(
    outcomes: Sequence[Outcome],
    world_size: int,
    cut: AbortReason | None,
    seconds: float,
    advancing: bool,
) -> Blame | None:
    """The first cause among the outcomes, or None if they hold no fault of their own."""

    def own(ending: RankStatus) -> list[Outcome]:
        return [outcome for outcome in outcomes if outcome.ending is ending and not outcome.victim]

    def singled_out(causes: Iterable[Outcome]) -> tuple[int, ...]:
        ranks = _ranks(causes)
        return ranks if len(ranks) < world_size or world_size == 1 else ()

    for over_nvlink in (False, True):  # a GPU that dies gives its NVLink peers errors too
        for ending, joint in ((RankStatus.CRASHED, " "), (RankStatus.RAISED, " raised ")):
            if broken := [each for each in own(ending) if each.over_nvlink == over_nvlink]:
                return Blame(Status.ERROR, _lead(broken, joint), singled_out(broken))
    if alone := [outcome for outcome in own(RankStatus.FAILED) if outcome.own]:
        # Each device stands for itself, unless all fail in the same words: that is the software.
        alike = len({outcome.message for outcome in alone}) == 1
        message = f"{alone[0].message} ({name_ranks(_ranks(alone))})"
        culprits = singled_out(alone) if alike else _ranks(alone)
        return Blame(Status.FAILED, message, culprits, location=alone[0].location)
    if failed := own(RankStatus.FAILED):
        # Wrong values spread with each collective, so only the earliest sighting tells anything.
        positions = [(each.position, each.order) for each in failed if each.position is not None]
        if positions:
            earliest = min(positions)
            failed = [each for each in failed if (each.position, each.order) == earliest]
        message = f"{failed[0].message} ({name_ranks(_ranks(failed))})"
        return Blame(Status.FAILED, message, singled_out(failed), True, location=failed[0].location)
    if cut is AbortReason.LOST:
        return None
    if victims := [o for o in outcomes if o.ending.broke_off]:
        late = _late(outcomes, world_size) if cut else []
        message = f"communication failed: {_first_warning(outcomes) or _lead(victims, ': ')}"
        return Blame(Status.ERROR, message, _ranks(_behind(outcomes, late)))
    if cut is AbortReason.OVERDUE:
        return _hang(outcomes, world_size, seconds, advancing)
    return None


def _hang(outcomes: Sequence[Outcome], world_size: int, seconds: float, advancing: bool) -> Blame:
    after = f"after {seconds:.0f} s"
    if advancing:
        return Blame(Status.ERROR, f"still making progress {after}: raise the timeout")
    if late := _late(outcomes, world_size):
        return Blame(Status.ERROR, f"{_lead(late, ' hung ')} (stopped {after})", _ranks(late))
    unfinished = [outcome for outcome in outcomes if outcome.ending is RankStatus.UNFINISHED]
    if behind := _behind(outcomes, outcomes):
        waiting = set(_ranks(unfinished)) - set(_ranks(behind))
        message = (
            f"{name_ranks(_ranks(behind))} never joined a collective, and left "
            f"{name_ranks(waiting)} waiting (stopped {after})"
        )
        return Blame(Status.ERROR, message, _ranks(behind))
    where = f": {_first_warning(outcomes) or _lead(unfinished, ' hung ')}" if unfinished else ""
    return Blame(Status.ERROR, f"no result {after}, and no rank stands out{where}")


def _first_warning(outcomes: Sequence[Outcome]) -> str:
    """One that names an adapter is a cause. The others may only tell of a peer that gave up."""
    warned = [(each.ranks, each.warning) for each in outcomes if each.warning]
    if not warned:
        return ""
    ranks, warning = min(warned, key=lambda each: not each[1].adapter)
    return f"{name_ranks(ranks)}: NCCL warned: {warning.text}"


def _late(outcomes: Sequence[Outcome], world_size: int) -> list[Outcome]:
    """Ranks that were busy with something of their own while others waited or had ended."""
    busy = [o for o in outcomes if o.ending is RankStatus.UNFINISHED and not o.victim]
    return busy if len(_ranks(busy)) < len(_ranks(outcomes)) or world_size == 1 else []


def _behind(outcomes: Sequence[Outcome], candidates: Sequence[Outcome]) -> list[Outcome]:
    """Those that have not issued a collective that another rank awaits, and await none."""
    awaited: dict[str, int] = defaultdict(int)
    for outcome in outcomes:
        for group, number in outcome.awaited.items():
            awaited[group] = max(awaited[group], number)
    return [
        outcome
        for outcome in candidates
        if not outcome.awaited
        and any(issued < awaited[group] for group, issued in outcome.issued.items())
    ]


def _ranks(outcomes: Iterable[Outcome]) -> tuple[int, ...]:
    return tuple(sorted({rank for outcome in outcomes for rank in outcome.ranks}))


def _lead(outcomes: Sequence[Outcome], joint: str) -> str:
    """The first outcome's message, with all the ranks that share it."""
    alike = _ranks(outcome for outcome in outcomes if outcome.message == outcomes[0].message)
    others = set(_ranks(outcomes)) - set(alike)
    also = f"; see also {name_ranks(others)}" if others else ""
    return f"{name_ranks(alike)}{joint}{outcomes[0].message}{also}"


def describe(outcomes: Sequence[Outcome], culprits: Sequence[int]) -> str:
    """The evidence, with ranks grouped by identical stack or traceback and the culprits first."""
    groups: dict[tuple[bool, bool, RankStatus, str], list[Outcome]] = defaultdict(list)
    named = set(culprits)
    for outcome in outcomes:
        if outcome.ending not in (RankStatus.PASSED, RankStatus.SKIPPED):
            bystander = named.isdisjoint(outcome.ranks)
            groups[bystander, outcome.victim, outcome.ending, outcome.detail].append(outcome)
    ordered = sorted(groups.items(), key=lambda group: group[0][:2])
    sections = []
    for (bystander, victim, ending, detail), alike in ordered[:_MOST_GROUPS_SHOWN]:
        role = ending.value
        if victim and bystander:
            role = "waiting" if ending is RankStatus.UNFINISHED else f"{role}, as a victim"
        heading = f"{name_ranks(_ranks(alike))} ({role}): {one_line(alike[0].message)}"
        warnings = [f"NCCL warned: {each.warning.text}" for each in alike if each.warning]
        lines = [*warnings[:1], *detail.splitlines()]
        sections.append("\n".join([heading, *(f"  {line}" for line in lines)]))
    if rest := [outcome for _, alike in ordered[_MOST_GROUPS_SHOWN:] for outcome in alike]:
        sections.append(f"{name_ranks(_ranks(rest))}: see the logs")
    return "\n".join(sections)

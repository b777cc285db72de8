"""The results of a selftest: one case for each injected fault, and one for each check.

The suite runs `CASE` as a healthy control, and then `CASE+FAULT` for each fault that concerns it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from meshproof.core.records import InjectedFault
from meshproof.core.results import (
    Case,
    CaseKind,
    Cause,
    NodeVerdict,
    Results,
    Status,
    Verdict,
    check_of,
)
from meshproof.core.sums import combined
from meshproof.core.text import counted, one_line, some_of

FAULT_FAMILY, CHECK_FAMILY = "faults", "checks"  # the families of a selftest's results

_CAVEAT = "faults were injected on purpose, so this says nothing of the hardware"
_PAIR = re.compile(r"(.+)\+([a-z0-9-]+)")


class InjectionResult(str, Enum):
    """How a case fared under a fault."""

    CAUGHT = "caught"
    MISSED = "missed"
    UNREACHED = "unreached"  # this world gives the fault nothing to act on
    BYPASSED = "bypassed"  # it had to trigger, but this torch or device takes another path
    BROKEN = "broken"  # it raised or hung, or fails with no fault as well: that proves nothing
    NOT_RUN = "not run"


@dataclass(frozen=True)
class _Pair:
    case: Case
    case_id: str
    fault: str
    result: InjectionResult


def pair_id(case_id: str, fault: str) -> str:
    return f"{case_id}+{fault}"


def split_pair(pair: str) -> tuple[str, str]:
    """The case and the fault, which is empty for a control."""
    found = _PAIR.fullmatch(pair)
    return (found[1], found[2]) if found else (pair, "")


def result_of(pair: Case, control: Case | None) -> InjectionResult:
    if not control or Status.NOT_RUN in (pair.status, control.status):
        return InjectionResult.NOT_RUN
    if control.status.is_failure or pair.status is Status.ERROR:
        return InjectionResult.BROKEN
    if pair.status is Status.SKIPPED:
        return InjectionResult.UNREACHED
    if not (pair.injected and pair.injected.triggered):
        due = pair.injected and pair.injected.due
        idle = InjectionResult.BYPASSED if due else InjectionResult.UNREACHED
        return InjectionResult.BROKEN if pair.status.is_failure else idle
    return InjectionResult.CAUGHT if _is_caught(pair, pair.injected) else InjectionResult.MISSED


def _is_caught(pair: Case, fault: InjectedFault) -> bool:
    """A fault of one device must be pinned to its rank alone, and to its operation.

    For any other, the audit of a mismatch in training must name no rank.
    """
    named = pair.culprits, (pair.location and pair.location.operation) or ""
    if fault.rank is not None:
        is_fair = named == ((fault.rank,), fault.operation)
    else:
        is_fair = pair.cause is not Cause.DEVICE
    return pair.status is Status.FAILED and is_fair


def catches(results: Results) -> dict[str, list[str]]:
    """For each fault that was injected, the ids of the cases that caught it."""
    return {
        case.name: list(case.caught_by)
        for case in results.cases
        if case.kind is CaseKind.FAULT and case.status is not Status.SKIPPED
    }


def as_selftest(results: Results) -> Results:
    """A selftest neither qualifies nor fails a node."""
    controls = {case.id: case for case in results.cases if not split_pair(case.id)[1]}
    by_fault: dict[str, list[_Pair]] = defaultdict(list)
    by_check: dict[str, list[_Pair]] = {check_of(case_id): [] for case_id in controls}
    for case in results.cases:
        case_id, fault = split_pair(case.id)
        if fault:
            pair = _Pair(case, case_id, fault, result_of(case, controls.get(case_id)))
            by_fault[fault].append(pair)
            by_check.setdefault(check_of(case_id), []).append(pair)
    faults = [_fault_case(name, pairs) for name, pairs in sorted(by_fault.items())]
    checks = [
        _check_case(name, pairs, [c for c in controls.values() if check_of(c.id) == name])
        for name, pairs in by_check.items()
    ]
    verdict, reason = _verdict(faults, checks, results)
    return replace(
        results,
        verdict=verdict,
        reason=one_line(reason),
        cases=(*faults, *checks),
        suspects=(),
        nodes=tuple(replace(node, verdict=NodeVerdict.UNTESTED) for node in results.nodes),
        caveats=(_CAVEAT, *results.caveats),
    )


def _with(result: InjectionResult, pairs: Iterable[_Pair]) -> list[_Pair]:
    return [pair for pair in pairs if pair.result is result]


def _fault_case(name: str, pairs: Sequence[_Pair]) -> Case:
    caught, missed = _with(InjectionResult.CAUGHT, pairs), _with(InjectionResult.MISSED, pairs)
    injected = combined(pair.case.injected for pair in pairs)
    case = Case(
        f"{FAULT_FAMILY}::{name}",
        Status.PASSED,
        seconds=round(sum(pair.case.seconds for pair in pairs), 3),
        detail="\n".join(f"{p.case_id}: {p.result.value} {p.case.message}".rstrip() for p in pairs),
        notes=(
            *([f"injected: {injected.effect}"] if injected else []),
            *(f"caught by {pair.case_id}" for pair in caught),
            *(f"missed by {pair.case_id}" for pair in missed),
        ),
        kind=CaseKind.FAULT,
        injected=injected,
        caught_by=tuple(pair.case_id for pair in caught),
    )
    if bypassed := _with(InjectionResult.BYPASSED, pairs):
        message = f"never triggered in {bypassed[0].case_id}: this torch or device bypasses it"
        return replace(case, status=Status.ERROR, message=one_line(message))
    if caught:  # with the error that came nearest to slipping under its tolerance
        beyond = [p.case for p in caught if (p.case.error or 0) > (p.case.bound or 0)]
        least = min(beyond, key=lambda c: (c.error or 0) / (c.bound or 1), default=case)
        if injected and injected.rank is not None:
            case = replace(case, culprits=(injected.rank,), location=caught[0].case.location)
        return replace(case, error=least.error, bound=least.bound)
    if broken := _with(InjectionResult.BROKEN, pairs):
        message = f"cannot be judged, as {broken[0].case_id} broke: {broken[0].case.message}"
        return replace(case, status=Status.ERROR, message=one_line(message))
    if unrun := _with(InjectionResult.NOT_RUN, pairs):
        return replace(case, status=Status.NOT_RUN, message=unrun[0].case.message or "no result")
    if missed:
        seen = all(pair.case.status is Status.FAILED for pair in missed)
        how = "was blamed on the wrong rank or operation in" if seen else "slipped through"
        message = f"{how} {some_of(pair.case_id for pair in missed)}"
        return replace(case, status=Status.FAILED, message=one_line(message))
    return replace(case, status=Status.SKIPPED, message="no case in this world reaches the fault")


def _check_case(name: str, pairs: Sequence[_Pair], controls: Sequence[Case]) -> Case:
    caught = dict.fromkeys(pair.fault for pair in _with(InjectionResult.CAUGHT, pairs))
    case = Case(
        f"{CHECK_FAMILY}::{name}",
        Status.PASSED,
        seconds=round(sum(control.seconds for control in controls), 3),
        notes=tuple(f"caught {fault}" for fault in caught),
    )
    every = [*controls, *(pair.case for pair in _with(InjectionResult.BROKEN, pairs))]
    if failed := next((each for each in every if each.status.is_failure), None):
        when = (
            "did not end in a verdict"
            if split_pair(failed.id)[1]
            else "fails with no fault injected"
        )
        message = one_line(f"{failed.id} {when}: {failed.message}")
        return replace(case, status=Status.ERROR, message=message, detail=failed.detail)
    if unrun := [c for c in (*controls, *(p.case for p in pairs)) if c.status is Status.NOT_RUN]:
        return replace(case, status=Status.NOT_RUN, message=unrun[0].message)
    if caught and (missed := _with(InjectionResult.MISSED, pairs)):
        message = f"{missed[0].case_id} missed {missed[0].fault}"
        return replace(case, status=Status.FAILED, message=one_line(message))
    if caught:
        return case
    if controls and all(control.status is Status.SKIPPED for control in controls):
        return replace(case, status=Status.SKIPPED, message=controls[0].message)
    tried = some_of(dict.fromkeys(f"{pair.fault} ({pair.result.value})" for pair in pairs))
    message = f"caught nothing: {tried or 'no fault lists it in its `concerns`'}"
    return replace(case, status=Status.FAILED, message=one_line(message))


def _verdict(faults: list[Case], checks: list[Case], run: Results) -> tuple[Verdict, str]:
    def share(cases: list[Case], noun: str) -> str:
        tried = [case for case in cases if case.status is not Status.SKIPPED]
        return f"{sum(c.status is Status.PASSED for c in tried)} of {counted(len(tried), noun)}"

    summary = f"{share(faults, 'fault')} caught, {share(checks, 'check')} caught one"
    if unfit := sum(case.status is Status.SKIPPED for case in (*faults, *checks)):
        summary += f", {unfit} skipped"
    # A broken control comes first, since it is why its faults could not be judged.
    failed = [c for c in checks if c.status is Status.ERROR] or [
        c for c in (*faults, *checks) if c.status.is_failure
    ]
    if failed:
        return Verdict.FAIL, f"{summary}; {failed[0].name}: {failed[0].message}"
    if run.problems:
        return Verdict.INCOMPLETE, run.problems[0]
    if any(case.status is Status.NOT_RUN for case in run.cases):
        return Verdict.INCOMPLETE, f"{summary}; the rest gave no result"
    if not any(case.status is Status.PASSED for case in faults):
        return Verdict.INCOMPLETE, "no fault could be injected in this world"
    return Verdict.PASS, summary

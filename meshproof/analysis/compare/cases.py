"""Cases whose status changed, or whose error moved beyond noise."""

from collections.abc import Iterator

from meshproof.core.records import Change
from meshproof.core.results import Case, CaseKind, Results, Status, check_of

STATUS, ERROR = "case", "error"

_ABSENT = "absent"
_ERROR_FACTOR = 10
_ERROR_FLOOR = 0.01  # of the tolerance. Below it, one rounding more can be a factor of ten


def comparable(results: Results) -> list[Case]:
    return [case for case in results.check_cases if case.kind is not CaseKind.BASELINE]


def changes(old: Results, new: Results, alike: bool) -> Iterator[Change]:
    """Unless the runs are `alike`, a case that only one of them has tells nothing."""
    before, after = (
        {c.id: c for c in run.cases if c.kind is not CaseKind.BASELINE} for run in (old, new)
    )
    checks = set(map(check_of, after))
    for case_id in before | after:
        was, now = before.get(case_id), after.get(case_id)
        if was and now:
            if was.status is not now.status:
                worse = _is_worse(was.status, now.status)
                yield Change(STATUS, case_id, was.status.value, now.status.value, worse)
            elif alike and now.status is Status.PASSED:
                yield from _error(was, now, same_data=old.seed == new.seed)
        elif now and alike and (now.kind is not CaseKind.NODE or now.status.is_failure):
            yield Change(STATUS, case_id, _ABSENT, now.status.value, now.status.is_failure)
        elif was and alike and was.kind is not CaseKind.NODE:
            # A fleet's worlds vary in size, and with them the parameters of a check.
            gone = not new.of_fleet or check_of(case_id) not in checks
            worse = gone and was.status is Status.PASSED
            yield Change(STATUS, case_id, was.status.value, _ABSENT, worse)


def _is_worse(was: Status, now: Status) -> bool:
    if now.is_failure:
        return not was.is_failure
    return was is Status.PASSED and now in (Status.SKIPPED, Status.KNOWN)


def _error(was: Case, now: Case, same_data: bool) -> Iterator[Change]:
    if was.error is None or now.error is None or not was.bound or not now.bound:
        return
    before, after = (max(s, _ERROR_FLOOR) for s in (was.error / was.bound, now.error / now.bound))
    if max(before, after) >= _ERROR_FACTOR * min(before, after):
        worse = after > before and same_data
        yield Change(ERROR, f"error of {now.id}", f"{was.error:.1e}", f"{now.error:.1e}", worse)

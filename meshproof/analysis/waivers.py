"""Failures that the user has accepted beforehand."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from meshproof.core.records import Waiver
from meshproof.core.results import Case, Status
from meshproof.core.text import one_line


def waive(case: Case, waivers: Sequence[Waiver], today: str) -> Case:
    """A case that gave no result is never waived."""
    if case.status.is_failure and (waiver := holding(waivers, case.id, today)):
        message = one_line(f"waived ({waiver.reason}): {case.message}")
        return replace(case, status=Status.KNOWN, message=message, waiver=waiver.case)
    return case


def holding(waivers: Sequence[Waiver], case_id: str, today: str) -> Waiver | None:
    return next((w for w in waivers if covers(w, case_id) and not has_expired(w, today)), None)


def covers(waiver: Waiver, case_id: str) -> bool:
    """`*` stands for any text, and brackets for themselves. A check's id covers all its cases."""
    pattern = re.sub(r"[\[?]", r"[\g<0>]", waiver.case)
    return any(fnmatchcase(case_id, pattern + rest) for rest in ("", "[[]*]", "::*"))


def has_expired(waiver: Waiver, today: str) -> bool:
    return bool(waiver.expires) and waiver.expires < today


def caveats(cases: Sequence[Case], waivers: Sequence[Waiver], today: str) -> Iterator[str]:
    if waived := sum(bool(case.waiver) for case in cases):
        yield f"{waived} of the cases failed and {'is' if waived == 1 else 'are'} waived"
    for waiver in waivers:
        if has_expired(waiver, today):
            yield one_line(f"the waiver for {waiver.case} expired on {waiver.expires}")

"""The `waivers` of a config file."""

import difflib
import re
from datetime import date
from typing import Any

from meshproof.analysis.waivers import covers
from meshproof.core.records import Waiver
from meshproof.core.results import check_of, family_of
from meshproof.core.text import one_line

_KEYS = ("case", "reason", "expires")
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)([T ]00:00(:00)?Z?)?")
_ANY_CASE = "\0::test_\0[\0]"  # only what all ids have in common
_NEVER_WAIVED = ("nodes", "baseline")  # families that sum up other cases


def read(value: Any) -> tuple[Waiver, ...]:
    """Raises ValueError, with words that follow the key's name."""
    found: dict[str, Waiver] = {}
    for number, entry in enumerate(value if isinstance(value, list) else [value], 1):
        try:
            waiver = _waiver(entry)
            if found.setdefault(waiver.case, waiver) is not waiver:
                raise ValueError(f"{waiver.case} is waived twice")
        except ValueError as error:
            raise ValueError(f"number {number}: {error}.") from None
    return tuple(found.values())


def _waiver(entry: Any) -> Waiver:
    if not isinstance(entry, dict):
        raise ValueError("expected `case: PATTERN`, `reason: TEXT` and perhaps `expires: DATE`")
    given: dict[str, str] = {}
    for key, text in entry.items():
        name = key.strip().lower()
        if name not in _KEYS:
            close = difflib.get_close_matches(name, _KEYS, n=1)
            hint = f" (did you mean '{close[0]}'?)" if close else ""
            raise ValueError(f"'{key}' is unknown{hint}. A waiver has {', '.join(_KEYS)}")
        if name in given:
            raise ValueError(f"'{key}' is given twice")
        if not isinstance(text, str | None):
            raise ValueError(f"'{key}' takes one plain value. Put quotes around it")
        given[name] = (text or "").strip()
    for name in ("case", "reason"):
        if not given.get(name):
            raise ValueError(f"it has no '{name}'")
    expires = _day(given["expires"]) if given.get("expires") else ""
    return Waiver(_pattern(given["case"]), one_line(given["reason"], 300), expires)


def _pattern(text: str) -> str:
    check = check_of(text)
    family = family_of(check)
    if re.fullmatch(r"[*:\[\]]*(test_?)?[*:\[\]]*", text) or covers(Waiver(text, ""), _ANY_CASE):
        raise ValueError(f"'{text}' would waive every case, so that no run could fail")
    if family in _NEVER_WAIVED:
        raise ValueError(f"the family {family} cannot be waived. Waive the cases that fail")
    if not re.fullmatch(r"expect::\S.*|[\w*/-]+(::[\w*]+)*", check) or len(text) > 300:
        raise ValueError(
            f"'{one_line(text, 80)}' fits no case. Write an id as `meshproof list` prints it, with "
            "* for any text, as in fsdp2_tp::test_mlp_parity[*dim17]"
        )
    return text


def _day(text: str) -> str:
    if not (found := _DATE.fullmatch(text)):
        raise ValueError(f"expires {text}: write the year first, as in 2027-03-31")
    try:
        return date(int(found[1]), int(found[2]), int(found[3])).isoformat()
    except ValueError:
        raise ValueError(f"expires {text}: there is no such day") from None

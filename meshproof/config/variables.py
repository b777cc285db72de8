"""`MESHPROOF_*`: an option's name in capitals, as in MESHPROOF_RANKS_PER_NODE."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from meshproof.core.errors import UsageError
from meshproof.core.options import Option, Trait, flag_of

_PREFIX = "MESHPROOF_"
_CONFIG = _PREFIX + "CONFIG"
_SECOND_ASSIGNMENT = re.compile(r"=.*[,;\s][\w./-]+=")


def name(field: str) -> str:
    return _PREFIX + field.upper()


def config_file(environment: Mapping[str, str]) -> Path | None:
    text = environment.get(_CONFIG, "").strip()
    return Path(text) if text else None


def read(environment: Mapping[str, str], options: Mapping[str, Option]) -> dict[str, Any]:
    """An empty variable is unset, since CI systems leave those that have no value so."""
    given: dict[str, Any] = {}
    for field, option in options.items():
        if name(field) not in environment:
            continue
        text = environment[name(field)].strip()
        if value := _items(field, option, text) if option.repeats else text:
            given[field] = value
        elif Trait.CHOOSES_NODES in option.traits:
            raise UsageError(f"{name(field)} is empty. To allow any node, unset it.")
    return given


def misspelt(environment: Mapping[str, str], options: Iterable[str]) -> Iterator[str]:
    """Only near misses: Kubernetes, for one, makes variables from the names of Services."""
    known = [each.removeprefix(_PREFIX) for each in (*map(name, options), _CONFIG)]
    for variable in environment:
        rest = variable.upper().removeprefix(_PREFIX)
        ours = variable.removeprefix(_PREFIX) in known
        if variable.upper().startswith(_PREFIX) and not ours:
            for close in difflib.get_close_matches(rest, known, n=1, cutoff=0.8):
                yield f"{variable} is no option, and is ignored. Did you mean {_PREFIX}{close}?"


def _items(field: str, option: Option, text: str) -> list[str]:
    holds_commas = Trait.FREE_TEXT in option.traits
    # A comma within brackets is part of a range, as in gpu-[01,07].
    parts = re.split(r"[\r\n]" if holds_commas else r"[\r\n]|,(?![\d, -]*\])", text)
    if holds_commas and any(map(_SECOND_ASSIGNMENT.search, parts)):
        raise UsageError(
            f"{name(field)} seems to hold several NAME=VALUE on one line. Give each a line of "
            f"its own, or use {flag_of(field)}."
        )
    return [part.strip() for part in parts if part.strip()]

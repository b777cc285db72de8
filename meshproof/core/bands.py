"""`--band`: how far a figure may fall from one run to the next, before that is a regression."""

import re
from collections.abc import Iterable

from meshproof.core.measurements import METRICS

EVERY = "all"

_FORM = re.compile(r"\s*(?:([\w-]+)\s*=)?\s*(\d{1,3}(?:\.\d{1,3})?)\s*%\s*", re.ASCII)


def parse(text: str) -> str:
    """As NAME=PERCENT, however it was typed. Raises ValueError."""
    form = _FORM.fullmatch(text)
    if not form or not 0 < float(form[2]) <= 100:
        raise ValueError("expected a percentage above 0 and up to 100, as in 5% or NAME=5%")
    name = (form[1] or EVERY).lower().replace("-", "_")
    if name not in (EVERY, *METRICS):
        raise ValueError(f"no metric is called {name}. There are {', '.join((*METRICS, EVERY))}")
    return f"{name}={float(form[2]):g}%"


def shares(bands: Iterable[str]) -> dict[str, float]:
    """For each metric that is given one. Its own band beats that of all, in any order."""
    pairs = (parse(band).removesuffix("%").split("=") for band in bands)
    given = {name: float(percent) / 100 for name, percent in pairs}
    every = dict.fromkeys(METRICS, given.pop(EVERY)) if EVERY in given else {}
    return every | given

"""Parsers for the options that only the runner takes. The rest are in `core.parsers`."""

import os
from pathlib import Path

from meshproof.core.parsers import matching
from meshproof.core.paths import at_home

OBJECT_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
LABEL_NAME = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"(?:[a-z0-9](?:[a-z0-9.-]{{0,251}}[a-z0-9])?/)?{LABEL_NAME}"

object_name = matching(OBJECT_NAME, "small letters, digits, dots and hyphens")
label_key = matching(LABEL_KEY, "a label's name, without a value")
variable = matching(r"[A-Za-z_]\w*=[^\0]*", "NAME=VALUE")
image_name = matching(r"\w[\w./:@\[\]-]*", "an image, as in registry/name:tag")
# A Service's name, short enough for the suffixes that pods get.
run_name = matching(
    r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 small letters, digits and hyphens"
)


def path(text: str) -> Path:
    if not text.strip():  # an unset variable of the shell would otherwise name the current folder
        raise ValueError("it is empty. Give a path, or leave it out")
    return at_home(text)


def python_source(text: str) -> str:
    source = path(text)
    if not os.path.exists(source):  # noqa: PTH110 (pathlib raises on a name that is too long)
        raise ValueError("there is no such file or folder")
    if source.is_file() and source.suffix != ".py":
        raise ValueError("expected a Python file or a folder")
    return str(source.resolve())


def by_name(assignments: tuple[str, ...]) -> dict[str, str]:
    return dict(assignment.split("=", 1) for assignment in assignments)

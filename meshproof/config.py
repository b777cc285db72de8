"""`--config FILE`: YAML with the options' names as keys."""

import difflib
import typing
from pathlib import Path
from typing import Any

from meshproof import document
from meshproof.errors import UsageError
from meshproof.settings import ASSIGNMENTS, FLAGS, Settings, flag_of

_BESIDE_THE_FILE = ("checks", "pod_patch")
_SHORT = {flag.short.lstrip("-"): name for name, flag in FLAGS.items() if flag.short}


def read(path: Path) -> dict[str, Any]:
    """By field, and as text, just as flags would give them."""
    given: dict[str, Any] = {}
    for key, value in document.read(path, "--config", typed=False).items():
        name = key.strip().lower().lstrip("-").replace("-", "_")
        name = _SHORT.get(name, name)
        try:
            if name not in FLAGS:
                raise ValueError(f"is no option.{_nearest(name)}")
            if name in given:
                raise ValueError("is given twice.")
            given[name] = None if value is None else _as_given(name, value, path.parent)
        except ValueError as error:
            raise UsageError(f"--config {path}: '{key}' {error}") from None
    return {name: value for name, value in given.items() if value is not None}


def under(flags: dict[str, Any], configured: dict[str, Any]) -> dict[str, Any]:
    """A flag replaces the file's value. One such as --env replaces only the name that it sets."""
    joined = {n: [*configured[n], *flags[n]] for n in ASSIGNMENTS if n in configured and n in flags}
    if "node" in flags:  # or some of the nodes named would go untested
        configured = {name: value for name, value in configured.items() if name != "nodes"}
    return configured | flags | joined


def _nearest(name: str) -> str:
    close = difflib.get_close_matches(name, FLAGS, n=1, cutoff=0.65)
    if not close:
        return " `meshproof run --help` lists them."
    return f" Did you mean '{flag_of(close[0]).removeprefix('--')}'?"


def _as_given(name: str, value: Any, folder: Path) -> str | list[str]:
    repeats = typing.get_origin(Settings.model_fields[name].annotation) is tuple
    if name in ASSIGNMENTS and isinstance(value, dict):
        if not all(isinstance(each, str | None) for each in value.values()):
            raise ValueError("takes text as each name's value. Put quotes around it.")
        value = [f"{key}={each or ''}" for key, each in value.items()]
    items = value if repeats and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("takes a list of plain values." if repeats else "takes one plain value.")
    if name in _BESIDE_THE_FILE:
        items = [str(folder / Path(item).expanduser()) for item in items]
    return items if repeats else str(items[0])

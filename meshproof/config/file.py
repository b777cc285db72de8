"""`--config FILE`: YAML with the options' names as keys."""

import difflib
from pathlib import Path
from typing import Any

from meshproof.config import document, waivers
from meshproof.config.settings import ASSIGNMENTS, FLAGS, flag_of, repeats
from meshproof.core.errors import UsageError

KEYS = (*FLAGS, "waivers")

_BESIDE_THE_FILE = ("checks", "pod_patch", "nodes_file", "previous", "baseline")
_SHORT = {flag.short.lstrip("-"): name for name, flag in FLAGS.items() if flag.short}


def read(path: Path) -> dict[str, Any]:
    """By field, and as text, just as flags would give them."""
    given: dict[str, Any] = {}
    folder = document.at_home(path).parent
    for key, value in document.read(path, "--config", typed=False).items():
        name = key.strip().lower().lstrip("-").replace("-", "_")
        name = _SHORT.get(name, name)
        try:
            if name not in KEYS:
                raise ValueError(f"is no option.{_nearest(name)}")
            if name in given:
                raise ValueError("is given twice.")
            given[name] = None if value is None else _as_given(name, value, folder)
        except ValueError as error:
            raise UsageError(f"--config {path}: '{key}' {error}") from None
    return {name: value for name, value in given.items() if value is not None}


def _nearest(name: str) -> str:
    close = difflib.get_close_matches(name, KEYS, n=1, cutoff=0.65)
    if not close:
        return " `meshproof run --help` lists them."
    return f" Did you mean '{flag_of(close[0]).removeprefix('--')}'?"


def _as_given(name: str, value: Any, folder: Path) -> Any:
    if name == "waivers":
        return waivers.read(value)
    if name in (*ASSIGNMENTS, "expect") and isinstance(value, dict):
        value = [_assignment(key, each) for key, each in value.items()]
    if name == "node" and value == []:
        raise ValueError("names no node. To allow any node, leave it out.")
    items = value if repeats(name) and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError(
            f"takes {'a list of plain values' if repeats(name) else 'one plain value'}."
        )
    if name in _BESIDE_THE_FILE:
        if not all(item.strip() for item in items):
            raise ValueError("is empty. Give a path, or leave it out.")
        items = [str(folder / document.at_home(item)) for item in items]
    return items if repeats(name) else items[0]


def _assignment(name: str, value: Any) -> str:
    if value is None:
        shown = name.partition("=")[0]  # `{A=b}` is one name, and b may be a secret
        raise ValueError(f'gives {shown} no value. Write `{shown}: VALUE`, or "" for an empty one.')
    if not isinstance(value, str):
        raise ValueError("takes text as each name's value. Put quotes around it.")
    return f"{name}={value}"

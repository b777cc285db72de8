"""`--config FILE`: YAML with the options' names as keys."""

import difflib
from pathlib import Path
from typing import Any

from meshproof.config import text_file, waivers
from meshproof.config.option_table import OptionTable
from meshproof.core.errors import UsageError
from meshproof.core.options import Option, Trait, flag_of
from meshproof.core.paths import at_home

_SIGNS = ("<", ">", "=")


def read(path: Path, table: OptionTable) -> dict[str, Any]:
    """By option, and as text, just as flags would give them."""
    short = {each.short.lstrip("-"): name for name, each in table.flags.items() if each.short}
    given: dict[str, Any] = {}
    folder = at_home(path).parent
    for key, value in text_file.read(path, "--config", typed=False).items():
        name = key.strip().lower().lstrip("-").replace("-", "_")
        name = short.get(name, name)
        try:
            if name not in table.keys:
                raise ValueError(f"is no option.{_nearest(name, table)}")
            if name in given:
                raise ValueError("is given twice.")
            option = table.options[name]
            given[name] = None if value is None else _as_given(name, option, value, folder)
        except ValueError as error:
            raise UsageError(f"--config {path}: '{key}' {error}") from None
    return {name: value for name, value in given.items() if value is not None}


def _nearest(name: str, table: OptionTable) -> str:
    close = difflib.get_close_matches(name, table.keys, n=1, cutoff=0.65)
    if not close:
        return " `meshproof run --help` lists them."
    return f" Did you mean '{flag_of(close[0]).removeprefix('--')}'?"


def _as_given(name: str, option: Option, value: Any, folder: Path) -> Any:
    if name == "waivers":
        return waivers.read(value)
    if Trait.MAPPING in option.traits and isinstance(value, dict):
        value = [_assignment(key, each, name == "expect") for key, each in value.items()]
    if Trait.CHOOSES_NODES in option.traits and option.repeats and value == []:
        raise ValueError("names no node. To allow any node, leave it out.")
    items = value if option.repeats and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError(
            f"takes {'a list of plain values' if option.repeats else 'one plain value'}."
        )
    if Trait.INPUT_FILE in option.traits:
        if not all(item.strip() for item in items):
            raise ValueError("is empty. Give a path, or leave it out.")
        items = [str(folder / at_home(item)) for item in items]
    return items if option.repeats else items[0]


def _assignment(name: str, value: Any, compares: bool) -> str:
    if value is None:
        shown = name.partition("=")[0]  # `{A=b}` is one name, and b may be a secret
        raise ValueError(f'gives {shown} no value. Write `{shown}: VALUE`, or "" for an empty one.')
    if not isinstance(value, str):
        raise ValueError("takes text as each name's value. Put quotes around it.")
    if compares and (name.endswith(_SIGNS) or value.lstrip().startswith(_SIGNS)):
        return name + value
    return f"{name}={value}"

"""Turns the fields of `Settings` into a command's options."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from meshproof import config
from meshproof.config import variables
from meshproof.config.document import at_home
from meshproof.config.file import KEYS
from meshproof.config.settings import FLAGS, FLEET_OPTIONS, OUTPUT, Settings, flag_of, repeats
from meshproof.config.values import RunName
from meshproof.core.errors import UsageError
from meshproof.core.text import one_line
from meshproof.reports.registry import REPORTS
from meshproof.store.folder import Folder

Command = Callable[..., None]
AsJson = Annotated[
    bool,
    typer.Option("--json", help="Print the result as JSON.", rich_help_panel=OUTPUT),
]

_MAY_LIE_IN_OUT = ("baseline", "previous", "nodes_file")
_CONFIG = inspect.Parameter(
    "config",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="YAML with the options' names as keys. Flags and MESHPROOF_* variables beat it.",
        ),
    ],
)


def all_but(*names: str) -> list[str]:
    return [name for name in KEYS if name not in names]


def require_cluster(settings: Settings, otherwise: str) -> None:
    if settings.on != "k8s":
        raise UsageError(otherwise)


def run_name(text: str) -> str:
    """It goes into a label selector, where a comma or an empty name would choose other runs."""
    try:
        return TypeAdapter(RunName).validate_python(text.strip())
    except ValidationError:
        raise UsageError(
            f"'{text}' is not the name of a run, such as mp-20261225-7f3a1c."
        ) from None


def takes_settings(
    without: Collection[str] = (), fleet: bool = False, starts_a_run: bool = False, **defaults: Any
) -> Callable[[Command], Command]:
    """The command's first parameter gets the validated settings. Any others stay its own."""
    without = (*without, *(() if fleet else FLEET_OPTIONS))

    def decorate(command: Command) -> Command:
        fields = {name: Settings.model_fields[name] for name in FLAGS if name not in without}

        @functools.wraps(command)
        def with_settings(**values: Any) -> None:
            options = {name: values.pop(name) for name in fields}
            given = {name: v for name, v in options.items() if v not in (None, False, [], ())}
            file = values.pop(_CONFIG.name)
            for warning in variables.misspelt(os.environ):
                print(f"warning: {one_line(warning)}", file=sys.stderr)
            keys = [key for key in KEYS if key not in without]
            try:
                settings = config.settle(given, os.environ, file, keys, defaults)
            except config.Refused as refused:
                if starts_a_run:
                    _remove_old_reports(refused.given)
                raise
            try:
                command(settings, **values)
            except UsageError:
                if starts_a_run:
                    _remove_old_reports(dict(settings))
                raise

        own = list(inspect.signature(command).parameters.values())[1:]
        made = [_parameter(name, f, defaults.get(name, f.default)) for name, f in fields.items()]
        made.append(_CONFIG)
        with_settings.__signature__ = inspect.Signature([*own, *made])  # type: ignore[attr-defined]
        with_settings.__annotations__ = {p.name: p.annotation for p in (*own, *made)}
        return with_settings

    return decorate


def _remove_old_reports(given: dict[str, Any]) -> None:
    """CI uploads `--out` whatever the exit code, and must not find an earlier run's pass there."""
    given = {"out": Settings.model_fields["out"].default} | given
    paths = {n: str(given[n]) for n in ("out", *_MAY_LIE_IN_OUT) if given.get(n) is not None}
    if not all(map(str.strip, paths.values())):
        return  # an unset variable may have been meant to name these very reports
    out, *inputs = (at_home(Path(path)) for path in paths.values())
    if "previous" in paths and not at_home(Path(paths["previous"])).exists():
        return  # likewise, and they are all the history that the fleet has
    with contextlib.suppress(UsageError, OSError):  # the wrong option is the news
        if out.is_dir() and not given.get("plan"):
            Folder(out, REPORTS).clear(unless_it_holds=inputs)


def _parameter(name: str, field: FieldInfo, default: Any) -> inspect.Parameter:
    flag = FLAGS[name]
    option = typer.Option(
        flag_of(name),
        *filter(None, [flag.short]),
        metavar=flag.metavar or None,
        help=flag.help + (f" Default: {default}." if str(default) not in _NO_DEFAULT else ""),
        show_default=False,
        rich_help_panel=flag.group,
    )
    # Values stay text here, so that Settings alone judges them.
    kind: Any = list[str] | None if repeats(name) else str | None
    switch = field.annotation is bool
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if switch else None,
        annotation=Annotated[bool if switch else kind, option],
    )


_NO_DEFAULT = ("None", "False", "()")

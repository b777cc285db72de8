"""Gives a command a flag for each option that it takes, and calls it with the `Settings`."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from meshproof.config import layers, runner_parsers, variables
from meshproof.config.option_table import OUTPUT, OptionTable
from meshproof.config.settings import FleetSettings, OutputSettings
from meshproof.core.errors import UsageError
from meshproof.core.options import Option, Trait, declared, flag_of
from meshproof.core.paths import at_home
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


def checked_run_name(text: str) -> str:
    """It goes into a label selector, where a comma or an empty name would choose other runs."""
    try:
        return runner_parsers.run_name(text.strip())
    except ValueError:
        raise UsageError(
            f"'{text}' is not the name of a run, such as mp-20261225-7f3a1c."
        ) from None


@dataclass(frozen=True)
class SettingsCommand:
    function: Command
    takes: Callable[[str, Option], bool]
    starts_a_run: bool
    defaults: dict[str, Any]

    def with_flags(self, table: OptionTable) -> Command:
        """As a function whose signature typer can read."""
        keys = [name for name in table.keys if self.takes(name, table.options[name])]
        flags = {name: option for name, option in table.flags.items() if name in keys}

        @functools.wraps(self.function)
        def with_settings(**arguments: Any) -> None:
            typed = {name: arguments.pop(name) for name in flags}
            given = {name: v for name, v in typed.items() if v not in (None, False, [], ())}
            file = arguments.pop(_CONFIG.name)
            for warning in variables.misspelt(os.environ, table.flags):
                print(f"warning: {one_line(warning)}", file=sys.stderr)
            try:
                settings = layers.resolve(table, given, os.environ, file, keys, self.defaults)
            except layers.Refused as refused:
                if self.starts_a_run:
                    _remove_old_reports(refused.given)
                raise
            try:
                self.function(settings, **arguments)
            except UsageError:
                if self.starts_a_run:
                    _remove_old_reports(settings.changed())
                raise

        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        for name, option in flags.items():
            shown = replace(option, default=self.defaults.get(name, option.default))
            parameters.append(_parameter(name, shown, table.heading(name)))
        parameters.append(_CONFIG)
        with_settings.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_settings.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_settings


def takes_settings(
    without: Collection[str] = (), fleet: bool = False, starts_a_run: bool = False, **defaults: Any
) -> Callable[[Command], SettingsCommand]:
    """The command's first parameter gets the settings. Any others stay its own."""
    refused = {*without, *(() if fleet else declared(FleetSettings))}
    return lambda function: SettingsCommand(
        function, lambda name, _: name not in refused, starts_a_run, defaults
    )


def finds_a_run(*more: str, **defaults: Any) -> Callable[[Command], SettingsCommand]:
    """For a command that takes only the options that say where a run is, and `more`."""

    def takes(name: str, option: Option) -> bool:
        return name in ("on", *more) or Trait.FINDS_RUN in option.traits

    return lambda function: SettingsCommand(function, takes, False, defaults)


def takes_only(*names: str) -> Callable[[Command], SettingsCommand]:
    """For a command that works on stored results."""
    return lambda function: SettingsCommand(function, lambda name, _: name in names, False, {})


def _remove_old_reports(given: dict[str, Any]) -> None:
    """CI uploads `--out` whatever the exit code, and must not find an earlier run's pass there."""
    given = {"out": OutputSettings().out} | given
    paths = {n: str(given[n]) for n in ("out", *_MAY_LIE_IN_OUT) if given.get(n) is not None}
    if not all(map(str.strip, paths.values())):
        return  # an unset variable may have been meant to name these very reports
    out, *inputs = (at_home(Path(path)) for path in paths.values())
    if Path(str(given.get("history"))).name in {report.file_name for report in REPORTS}:
        inputs.append(at_home(Path(given["history"])))  # it was taken for --previous
    if "previous" in paths and not at_home(Path(paths["previous"])).exists():
        return  # likewise, and they are all the history that the fleet has
    with contextlib.suppress(UsageError, OSError):  # the wrong option is the news
        if out.is_dir() and not given.get("plan"):
            Folder(out, REPORTS).clear_alone(inputs)


def _parameter(name: str, option: Option, heading: str) -> inspect.Parameter:
    flag = typer.Option(
        flag_of(name),
        *filter(None, [option.short]),
        metavar=option.metavar or None,
        help=option.full_help,
        show_default=False,
        rich_help_panel=heading,
    )
    # Values stay text here, so that the option's own parser alone judges them.
    kind: Any = bool if option.is_switch else list[str] | None if option.repeats else str | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if option.is_switch else None,
        annotation=Annotated[kind, flag],
    )

"""Turns the fields of `Settings` into a command's options."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from meshproof.settings import Flag, Settings, flag_of, load

Command = Callable[..., None]


def takes_settings(without: Collection[str] = (), **defaults: Any) -> Callable[[Command], Command]:
    """The command's first parameter gets the validated settings. Any others stay its own."""

    def decorate(command: Command) -> Command:
        fields = {
            name: field
            for name, field in Settings.model_fields.items()
            if name not in without and any(isinstance(item, Flag) for item in field.metadata)
        }

        @functools.wraps(command)
        def with_settings(**values: Any) -> None:
            options = {name: values.pop(name) for name in fields}
            given = {name: v for name, v in options.items() if v not in (None, False, [], ())}
            command(load(defaults | given), **values)

        own = list(inspect.signature(command).parameters.values())[1:]
        made = [_parameter(name, f, defaults.get(name, f.default)) for name, f in fields.items()]
        with_settings.__signature__ = inspect.Signature([*own, *made])  # type: ignore[attr-defined]
        with_settings.__annotations__ = {p.name: p.annotation for p in (*own, *made)}
        return with_settings

    return decorate


def _parameter(name: str, field: FieldInfo, default: Any) -> inspect.Parameter:
    flag = next(item for item in field.metadata if isinstance(item, Flag))
    option = typer.Option(
        flag_of(name),
        *filter(None, [flag.short]),
        metavar=flag.metavar or None,
        help=flag.help + (f" Default: {default}." if str(default) not in _NO_DEFAULT else ""),
        show_default=False,
        rich_help_panel=flag.group,
    )
    # Values stay text here, so that Settings alone judges them.
    kind: Any = list[str] | None if typing.get_origin(field.annotation) is tuple else str | None
    switch = field.annotation is bool
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if switch else None,
        annotation=Annotated[bool if switch else kind, option],
    )


_NO_DEFAULT = ("None", "False", "()")

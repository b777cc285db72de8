"""Puts the commands together, and turns their errors into exit codes."""

import io
import sys
from typing import Annotated, NoReturn

import typer

from meshproof import __version__
from meshproof.cli import (
    attach,
    build,
    cleanup,
    compare,
    gate,
    history,
    listing,
    preflight,
    qualify,
    render,
    report,
    run,
    schema,
    selftest,
)
from meshproof.cli.examples import epilog
from meshproof.cli.options import SettingsCommand
from meshproof.core import standard_streams
from meshproof.core.errors import USAGE_EXIT, LaunchError, UsageError
from meshproof.core.results import Verdict
from meshproof.core.text import printable
from meshproof.launchers.registry import option_table

_INCOMPLETE_EXIT = Verdict.INCOMPLETE.exit_code

COMMANDS = {
    "Test": {"run": run, "qualify": qualify, "gate": gate, "selftest": selftest, "list": listing},
    "Cluster": {
        "build": build,
        "preflight": preflight,
        "render": render,
        "attach": attach,
        "cleanup": cleanup,
    },
    "Results": {"report": report, "compare": compare, "history": history, "schema": schema},
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"meshproof {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Does distributed PyTorch training compute the right numbers here?

    Try `meshproof run --profile smoke`. Each command's help ends with examples.

    Exit codes: 0 pass, 1 fail, 2 wrong usage, 3 incomplete.
    """


def make_app() -> typer.Typer:
    """With the options of the launchers that are registered now."""
    made = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    made.callback()(_overview)
    table = option_table()
    for group, modules in COMMANDS.items():
        for name, module in modules.items():
            command = module.command
            function = (
                command.with_flags(table) if isinstance(command, SettingsCommand) else command
            )
            made.command(name, rich_help_panel=group, epilog=epilog(name))(function)
    return made


app = make_app()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a name's letters
    standard_streams.guard()
    try:
        app(prog_name="meshproof")
    except (UsageError, LaunchError) as error:
        _fail(str(error), USAGE_EXIT if isinstance(error, UsageError) else _INCOMPLETE_EXIT)
    except SystemExit as leaving:
        print(end="", flush=True)
        if (trouble := standard_streams.trouble()) and leaving.code != USAGE_EXIT:
            _fail(trouble, _INCOMPLETE_EXIT)
        raise


def _fail(why: str, code: int) -> NoReturn:
    print(f"meshproof: {printable(why)}", file=sys.stderr)
    sys.exit(code)

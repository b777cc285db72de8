"""The command line: one thin file per command."""

import io
import sys
from typing import Annotated

import typer

from meshproof import __version__
from meshproof.cli import (
    attach,
    build,
    cleanup,
    compare,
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
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.results import Verdict
from meshproof.core.text import printable

_USAGE_EXIT = 2

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = {
    "Test": {"run": run, "qualify": qualify, "selftest": selftest, "list": listing},
    "Cluster": {
        "build": build,
        "preflight": preflight,
        "render": render,
        "attach": attach,
        "cleanup": cleanup,
    },
    "Results": {"report": report, "compare": compare, "schema": schema},
}
for _group, _modules in _COMMANDS.items():
    for _name, _module in _modules.items():
        app.command(_name, rich_help_panel=_group, epilog=epilog(_name))(_module.command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"meshproof {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Does distributed PyTorch training compute the right numbers here?

    Try `meshproof run --profile smoke`. Each command's help ends with examples.

    Exit codes: 0 pass, 1 fail, 2 wrong usage, 3 incomplete.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a name's letters
    try:
        app(prog_name="meshproof")
    except (UsageError, LaunchError) as error:
        print(f"meshproof: {printable(str(error))}", file=sys.stderr)
        sys.exit(_USAGE_EXIT if isinstance(error, UsageError) else Verdict.INCOMPLETE.exit_code)

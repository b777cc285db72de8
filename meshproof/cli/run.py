import contextlib

import typer

from meshproof.cli.options import takes_settings
from meshproof.report.terminal import Terminal
from meshproof.run import run
from meshproof.settings import Settings


@takes_settings()
def command(settings: Settings) -> None:
    """Run the selected cases in one world, and write the reports."""
    with contextlib.closing(Terminal()) as terminal:
        raise typer.Exit(run(settings, terminal).exit_code)

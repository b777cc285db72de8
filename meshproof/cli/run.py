import contextlib

import typer

from meshproof.cli.options import AsJson, takes_settings
from meshproof.config.settings import Settings
from meshproof.reports.terminal import Terminal
from meshproof.run.execution import detach, run


@takes_settings(starts_a_run=True)
def command(settings: Settings, as_json: AsJson = False) -> None:
    """Run the selected cases in one world, and write the reports."""
    with contextlib.closing(Terminal(as_json=as_json)) as terminal:
        results = (
            detach(settings, terminal) if settings.launcher.detach else run(settings, terminal)
        )
    raise typer.Exit(results.exit_code if results else 0)

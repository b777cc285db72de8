import contextlib
from typing import Annotated

import typer

from meshproof.cli.options import checked_run_name, finds_a_run
from meshproof.config.settings import Settings
from meshproof.launchers.interface import CLUSTER_DEFAULT
from meshproof.reports.terminal import Terminal
from meshproof.run.execution import attach


@finds_a_run("keep", "baseline", "band", "out", "history", "push_metrics", on=CLUSTER_DEFAULT)
def command(
    settings: Settings,
    run: Annotated[str, typer.Argument(metavar="RUN", help="The name that `run` printed.")],
) -> None:
    """Finish a cluster run whose runner went away: follow it, report, and clean up."""
    with contextlib.closing(Terminal()) as terminal:
        raise typer.Exit(attach(settings, checked_run_name(run), terminal).exit_code)

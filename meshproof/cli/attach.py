import contextlib
from typing import Annotated

import typer

from meshproof.cli.options import all_but, require_cluster, run_name, takes_settings
from meshproof.config.settings import Settings
from meshproof.reports.terminal import Terminal
from meshproof.run.execution import attach


@takes_settings(all_but("on", "namespace", "context", "keep", "baseline", "out"), on="k8s")
def command(
    settings: Settings,
    run: Annotated[str, typer.Argument(metavar="RUN", help="The name that `run` printed.")],
) -> None:
    """Finish a cluster run whose runner went away: follow it, report, and clean up."""
    require_cluster(settings, "only a run with --on k8s outlives its runner.")
    with contextlib.closing(Terminal()) as terminal:
        raise typer.Exit(attach(settings, run_name(run), terminal).exit_code)

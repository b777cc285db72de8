import contextlib

import typer

from meshproof.cli.options import AsJson, takes_settings
from meshproof.config.settings import Settings
from meshproof.core.errors import UsageError
from meshproof.launchers.interface import CLUSTER_DEFAULT
from meshproof.reports.terminal import Terminal


@takes_settings(
    without=("detach", "keep", "base"), fleet=True, starts_a_run=True, on=CLUSTER_DEFAULT
)
def command(settings: Settings, as_json: AsJson = False) -> None:
    """Give every node of a fleet a verdict, and name what is bad, in three rounds at most."""
    from meshproof.qualify.qualification import Qualification  # or every command would load it

    if settings.fleet.plan and as_json:
        raise UsageError("--plan has no JSON form. Leave one of them out.")
    with contextlib.closing(Terminal(as_json=as_json)) as terminal:
        qualification = Qualification(settings, terminal)
        if settings.fleet.plan:
            qualification.show_plan()
        else:
            raise typer.Exit(qualification.run().exit_code)

from typing import Annotated

import typer

from meshproof.cli.options import checked_run_name, finds_a_run
from meshproof.config.settings import Settings
from meshproof.core.text import printable
from meshproof.launchers.interface import CLUSTER_DEFAULT, Launcher
from meshproof.launchers.registry import offering


@finds_a_run(on=CLUSTER_DEFAULT)
def command(
    settings: Settings,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="By default every run that has ended.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also stop the runs under way, whoever started them.")
    ] = False,
) -> None:
    """Remove what runs left, on a cluster or on a Docker engine."""
    name = None if run is None else checked_run_name(run)
    launcher = offering(Launcher.leftovers, settings.world.on, "a run leaves nothing")
    found = launcher.leftovers(settings.launcher, name)
    for each in found:
        if each.under_way and not (name or everything):
            print(f"left {printable(each.run)}, which is under way: name it, or add --all")
        else:
            each.remove()
            print(f"removed {printable(each.run)}")
    if not found:
        print(f"nothing is left of {name or 'any run'}")

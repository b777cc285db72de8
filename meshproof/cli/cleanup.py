from typing import Annotated

import typer

from meshproof.cli.options import all_but, run_name, takes_settings
from meshproof.config.settings import Settings
from meshproof.core.text import printable
from meshproof.launchers import find_leftovers


@takes_settings(all_but("on", "namespace", "context"), on="k8s")
def command(
    settings: Settings,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="By default every run that has ended.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also stop the runs under way, whoever started them.")
    ] = False,
) -> None:
    """Remove what runs left, in a namespace or on a Docker engine."""
    name = None if run is None else run_name(run)
    found = find_leftovers(settings, name)
    for each in found:
        if each.under_way and not (name or everything):
            print(f"left {printable(each.run)}, which is under way: name it, or add --all")
        else:
            each.remove()
            print(f"removed {printable(each.run)}")
    if not found:
        print(f"nothing is left of {name or 'any run'}")

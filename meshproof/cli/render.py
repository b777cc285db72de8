from meshproof.cli.options import takes_settings
from meshproof.config.settings import Settings
from meshproof.launchers.interface import CLUSTER_DEFAULT, Launcher
from meshproof.launchers.registry import offering
from meshproof.run.execution import run_name


@takes_settings(on=CLUSTER_DEFAULT)
def command(settings: Settings) -> None:
    """Print the manifests or the batch script that `run` would submit. Needs no cluster."""
    launcher = offering(Launcher.render, settings.world.on, "there is nothing to render")
    print(launcher.render(settings, run_name(settings.output)), end="")

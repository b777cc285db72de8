from meshproof.cli.options import takes_settings
from meshproof.config.settings import Settings
from meshproof.launchers.interface import CLUSTER_DEFAULT, Launcher
from meshproof.launchers.registry import offering
from meshproof.run.execution import run_name


@takes_settings(on=CLUSTER_DEFAULT)
def command(settings: Settings) -> None:
    """Print what `run` would submit, such as the manifests of Kubernetes. Needs no cluster."""
    launcher = offering(Launcher.render, settings.world.on, "there is nothing to render")
    print(launcher.render(settings, run_name(settings.output)), end="")

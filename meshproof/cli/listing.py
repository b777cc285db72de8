from meshproof.cli.options import takes_settings
from meshproof.errors import UsageError
from meshproof.launch.installed import ask, with_devices
from meshproof.settings import Settings
from meshproof.text import printable


@takes_settings()
def command(settings: Settings) -> None:
    """Print the ids of the cases that `run` would run, one a line. Needs torch here."""
    if settings.on == "local" and not (settings.ranks_per_node and settings.device != "auto"):
        settings = with_devices(settings)
    elif settings.on == "k8s" and settings.device != "cpu" and not settings.ranks_per_node:
        raise UsageError("case ids depend on the size of the world: add --ranks-per-node.")
    print(printable(ask(settings, "list")), end="")

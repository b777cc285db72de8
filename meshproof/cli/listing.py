import json

from meshproof.cli.options import AsJson, takes_settings
from meshproof.errors import UsageError
from meshproof.launch.installed import ask, with_devices
from meshproof.settings import Settings
from meshproof.text import printable


@takes_settings()
def command(settings: Settings, as_json: AsJson = False) -> None:
    """Print the ids of the cases that `run` would run, one a line. Needs torch here."""
    if settings.on == "local" and not (settings.ranks_per_node and settings.device != "auto"):
        settings = with_devices(settings)
    elif settings.on == "k8s" and settings.device != "cpu" and not settings.ranks_per_node:
        raise UsageError("case ids depend on the size of the world: add --ranks-per-node.")
    ids = printable(ask(settings, "list")).splitlines()
    print(json.dumps(ids, indent=1) if as_json else "\n".join(ids))

import json

from meshproof.cli.options import AsJson, takes_settings
from meshproof.config.settings import Settings
from meshproof.core.errors import UsageError
from meshproof.core.text import printable
from meshproof.launchers.local_suite import ask, with_devices
from meshproof.launchers.registry import LAUNCHERS


@takes_settings()
def command(settings: Settings, as_json: AsJson = False) -> None:
    """Print the ids of the cases that `run` would run, one a line. Needs torch here."""
    world = settings.world
    if not LAUNCHERS[world.on].runs_here:
        if world.device != "cpu" and not world.ranks_per_node:
            raise UsageError(
                "case ids depend on the size of the world: add --ranks-per-node, or --device cpu."
            )
    elif world.device == "auto" or not world.ranks_per_node:
        settings = with_devices(settings)
    ids = printable(ask(settings, "list")).splitlines()
    print(json.dumps(ids, indent=1) if as_json else "\n".join(ids))

"""A run's settings as one line of its script, from which `attach` takes them."""

import json
import re
from pathlib import Path
from typing import Any

from meshproof.config.option_table import OptionTable
from meshproof.config.settings import FleetSettings, OutputSettings
from meshproof.core.options import declared
from meshproof.core.serialization import to_data
from meshproof.launchers.slurm.options import LAUNCHER_NAME, SlurmOptions, SlurmSettings

_PREFIX = "# for `meshproof attach`: "
_TABLE = OptionTable({LAUNCHER_NAME: SlurmOptions})
_STORED = _TABLE.options.keys() - {"detach", *declared(FleetSettings, OutputSettings)}


def line(settings: SlurmSettings) -> str:
    changed = {**settings.changed(), "nodes": settings.world.nodes}
    stored = {
        name: str(value.absolute()) if isinstance(value, Path) else to_data(value)
        for name, value in changed.items()
        if name in _STORED
    }
    return _PREFIX + json.dumps(stored)


def find(script: str) -> dict[str, Any] | None:
    """A later version's options are passed over."""
    found = re.search(rf"^{re.escape(_PREFIX)}(\{{.*\}})$", script, re.MULTILINE)
    try:
        stored = json.loads(found[1]) if found else None
    except ValueError:
        return None
    return stored and {name: value for name, value in stored.items() if name in _STORED}


def under(stored: dict[str, Any], own: SlurmSettings) -> SlurmSettings:
    return _TABLE.load_under(own, stored)

"""What the pools of clusters say when the options do not fit their fleet."""

import difflib
from collections.abc import Iterable

from meshproof.config.settings import Settings
from meshproof.core.errors import UsageError
from meshproof.core.text import counted

MOST_GUESSES = 5  # since each searches the whole cluster


def require_count(settings: Settings, count: int, chooser: str) -> None:
    """`chooser` is the launcher's own flag for a part of its cluster."""
    nodes = settings.world.nodes
    if "nodes" in settings.world.given and nodes not in (len(settings.launcher.node), count):
        raise UsageError(
            f"--nodes is {nodes}, but the fleet has {counted(count, 'node')}, "
            f"and qualify tests them all. Leave it out, or choose with --node or {chooser}."
        )


def guess(name: str, known: Iterable[str]) -> str:
    """To end a sentence about a node that the cluster does not have."""
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower, 1, 0.5)
    return "".join(f" (is it {by_lower[each]}?)" for each in close)

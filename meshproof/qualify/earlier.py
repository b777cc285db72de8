"""Reads the results that a `qualify` builds on."""

from dataclasses import replace
from pathlib import Path

from meshproof.analysis.fleet import previous
from meshproof.config.settings import WorldSettings
from meshproof.core.errors import UsageError
from meshproof.core.results import Results
from meshproof.store import loading


def load_previous(path: Path) -> Results:
    try:
        earlier = loading.read([str(path)])
    except UsageError as error:
        raise UsageError(f"--previous: {error}") from None
    if earlier.selftest:
        raise UsageError(f"--previous {path} is a selftest's, which says nothing of the nodes.")
    nodes = tuple(node for node in earlier.nodes if not node.unnamed)
    if not nodes:
        raise UsageError(f"--previous {path} names no node. Leave it out.")
    return previous.completed(replace(earlier, nodes=nodes))


def require_same_device(earlier: Results | None, world: WorldSettings) -> None:
    """Or nodes would be signed off whose accelerators are untouched, or were found bad."""
    if not earlier or not earlier.ranks:
        return
    on_cpus = all(rank.device.startswith("cpu") for rank in earlier.ranks)
    if not on_cpus and world.device == "cpu":
        raise UsageError("--previous tested accelerators, and this run would not. Leave it out.")
    if on_cpus and world.device != "cpu":
        raise UsageError("--previous tested no accelerator. Leave it out, or add --device cpu.")

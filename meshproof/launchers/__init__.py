"""Launchers start `meshproof-node` on each node and pass on what it prints. Nothing more."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from meshproof.config.launcher_table import LAUNCHERS
from meshproof.config.settings import Settings
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import NodeExited, NodePlaced
from meshproof.core.text import describe_exit

ENTRY_POINT = "/usr/local/bin/meshproof-node"  # in the image
SHARED_MOUNT = "/shared"  # where containers see --shared-dir
NAME_LABEL, RUN_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/instance"
ANY_RUN = (f"{NAME_LABEL}=meshproof", RUN_LABEL)  # selects what any run has made


@dataclass(frozen=True)
class Line:
    node: int
    data: bytes


@dataclass(frozen=True)
class Progress:
    text: str


@dataclass(frozen=True)
class Created:
    """The run now goes on by itself, whatever becomes of the runner."""


@dataclass(frozen=True)
class Behind:
    """While the launcher has yet to read what nodes printed, their silence proves nothing."""

    holds: bool


@dataclass(frozen=True)
class RunProblem:
    """The run is followed to its end, but cannot pass."""

    why: str


Event = Line | Progress | Created | Behind | RunProblem | NodePlaced | NodeExited


class Outage(LaunchError):
    """The same request may work later."""


class QuotaFull(LaunchError):
    """A quota of the namespace has no room for the run just now."""


@dataclass(frozen=True)
class Leftover:
    run: str
    under_way: bool
    remove: Callable[[], None]


class Launcher(Protocol):
    """Made from `(settings, run)`. Making one raises UsageError if it cannot work, and starts
    nothing. After that, `start` and `poll` raise LaunchError. A signal may interrupt either."""

    def start(self) -> None:
        """Start each node with `command.node_arguments`, its node rank, and node 0's address."""

    def poll(self, seconds: float) -> list[Event]:
        """What has happened, waiting so long at most. `NodeExited` follows a node's last line."""

    def stop(self) -> None:
        """Remove all that was made, within a few seconds, however far `start` got.

        After an Outage it may be called again."""


def make_launcher(settings: Settings, run: str) -> Launcher:
    launcher: Launcher = pkgutil.resolve_name(LAUNCHERS[settings.on].launcher)(settings, run)
    return launcher


def find_leftovers(settings: Settings, run: str | None) -> list[Leftover]:
    """Of one run, or of all."""
    if not (finder := LAUNCHERS[settings.on].leftovers):
        others = " or --on ".join(name for name, each in LAUNCHERS.items() if each.leftovers)
        raise UsageError(f"a {settings.on} run leaves nothing. Use --on {others}.")
    found: list[Leftover] = pkgutil.resolve_name(finder)(settings, run)
    return found


def labels(run: str) -> dict[str, str]:
    return {NAME_LABEL: "meshproof", RUN_LABEL: run}


def exited(node: int, code: int, out_of_memory: bool = False) -> NodeExited:
    """From a process's exit code, or a container's, where 128 + n stands for signal n."""
    if out_of_memory:
        return NodeExited(node, "was killed for lack of memory", crashed=True)
    code = 128 - code if 128 < code < 128 + 65 else code
    return NodeExited(node, describe_exit(code), crashed=code < 0)

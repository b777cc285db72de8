"""What a launcher is. A new one extends `Launcher`, and is named in `registry`."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Generic, Protocol, TypeVar

from meshproof.analysis.fleet.labels import Label
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.config.settings import LauncherOptions, Settings
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import Deferral, FleetNode, NodesDiscovered
from meshproof.core.results import Results
from meshproof.launchers.events import Event

CLUSTER_DEFAULT = "k8s"  # `--on` of the commands that are meant for a cluster

Options = TypeVar("Options", bound=LauncherOptions)


class Outage(LaunchError):
    """The same request may work later."""


class QuotaFull(LaunchError):
    """A quota cannot take the run just now."""


class NodesTaken(LaunchError):
    """Other work has the nodes, and a run that is to yield does not wait for them."""


class NodeChanged(LaunchError):
    def __init__(self) -> None:
        super().__init__("someone else has changed the node meanwhile")


class Launch(Protocol):
    """The nodes of one run. `start` and `poll` raise LaunchError, and may be interrupted."""

    def start(self) -> None:
        """Start each node with `command.node_arguments`, its node rank, and node 0's address."""

    def poll(self, seconds: float) -> list[Event]:
        """What has happened, waiting so long at most. `NodeExited` follows a node's last line."""

    def stop(self) -> None:
        """Remove all that was made, within a few seconds, however far `start` got.

        After an Outage it may be called again."""


class State(str, Enum):
    OK = "ok"
    WARNING = "warning"
    UNKNOWN = "unknown"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class Finding:
    check: str
    state: State
    text: str
    fix: str = ""


@dataclass(frozen=True)
class Detached:
    """A run that has gone on without a runner."""

    settings: Settings  # its own, under those that `attach` was given
    started: float
    launch: Callable[[], Launch]


@dataclass(frozen=True)
class Leftover:
    run: str
    under_way: bool
    remove: Callable[[], None]


@dataclass(frozen=True)
class Capacity:
    away: Mapping[str, str] = field(default_factory=dict)  # nodes that take no job now, and why
    most_nodes: int | None = None  # in use at once, under the quotas
    deferred: Mapping[str, Deferral] = field(default_factory=dict)  # of `away`, by no fault

    def placed(self, member: FleetNode) -> FleetNode:
        if (name := member.name) not in self.away:
            return member
        return replace(member, obstacle=self.away[name], deferred=self.deferred.get(name))


class Marks(Protocol):
    """How a cluster keeps work off a node, for `--quarantine`. Its methods raise LaunchError."""

    def require_rights(self) -> None:
        """Changes nothing."""

    def read(self) -> Mapping[str, Standing]:
        """Of every node of the cluster."""

    def write(self, name: str, expected: Standing, mark: Label | None) -> None:
        """None lifts the mark. Raises NodeChanged if the node no longer stands as `expected`."""

    def admit(self, names: Collection[str]) -> None:
        """Let this run's jobs, and no other work, onto these marked nodes."""
        return

    def shut(self) -> None:
        """Undo `admit`, however far it got."""
        return


class NodePool(Protocol[Options]):
    """The fleet that `qualify` tests. Its methods raise UsageError and LaunchError."""

    settings: Settings[Options]  # that all groups share

    def discover(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        """A node that had qualified is `proven`, unless it is now seen to be gone or broken."""

    def launch(self, settings: Settings[Options], run: str, nodes: Sequence[str]) -> Launch:
        """One group's. The settings already count the nodes, and name them if `--node` can."""

    def look_again(self) -> Capacity:
        """Before each round but the first."""
        return Capacity()

    def read_labels(self) -> Mapping[str, Label] | None:
        """The verdicts that are on the nodes now, or None if they cannot be read."""
        return {}

    def write_labels(self, labels: Mapping[str, Label]) -> list[str]:
        """For `--label`. Returns what went wrong."""
        return ["these nodes take no labels"]

    def marks(self) -> Marks:
        raise UsageError("--quarantine needs --on k8s or --on slurm. Leave it out.")


def keeps_to_earlier_nodes(settings: Settings) -> bool:
    """Whether the earlier results say what the fleet is. Nightly runs must find new nodes."""
    return not (settings.fleet.idle or settings.output.history)


class Launcher(abc.ABC, Generic[Options]):
    """What `--on` names. Only `launch` is needed; each other method gives it a command.

    Every command loads its module, so it imports a slow client only inside a method.
    """

    name: str
    options: type[Options]
    runs_here = False  # with the torch and the devices that the runner can ask about
    unchecked: tuple[str, ...] = ()  # what its preflight can never tell

    @abc.abstractmethod
    def launch(self, settings: Settings[Options], run: str) -> Launch:
        """Starts nothing yet. Raises UsageError if it cannot work."""

    def render(self, settings: Settings[Options], run: str) -> str:
        """What `launch` would submit, without asking a cluster."""
        raise NotImplementedError

    def preflight(self, settings: Settings[Options], run: str) -> Sequence[Finding]:
        raise NotImplementedError

    def attach(self, settings: Settings[Options], run: str) -> Detached:
        """Raises UsageError if there is no such run."""
        raise NotImplementedError

    def leftovers(self, options: Options, run: str | None) -> Sequence[Leftover]:
        """For `cleanup`: of one run, or of all."""
        raise NotImplementedError

    def node_pool(self, settings: Settings[Options], run: str) -> NodePool[Options]:
        """For `qualify`."""
        raise NotImplementedError

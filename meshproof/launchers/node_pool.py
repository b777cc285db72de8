"""Where a fleet is. A site lists its nodes and makes each group's launcher."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from meshproof.analysis.fleet import previous
from meshproof.config.settings import Settings, flag_of
from meshproof.core.errors import UsageError
from meshproof.core.records import FleetNode, NodesDiscovered
from meshproof.core.results import Node, Results
from meshproof.launchers import Launcher
from meshproof.launchers.installed import require_shared_folder, with_devices
from meshproof.launchers.local import LocalLauncher, node_name


@dataclass(frozen=True)
class Capacity:
    away: Mapping[str, str] = field(default_factory=dict)  # nodes that take no pod now, and why
    most_pods: int | None = None  # under the quotas


class NodePool(Protocol):
    """Making one raises UsageError. Its methods raise LaunchError too."""

    settings: Settings  # that all groups share

    def enrol(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        """A node that had qualified is `proven`, unless it is now seen to be gone or broken."""

    def look_again(self) -> Capacity: ...

    def placed(self, settings: Settings, nodes: Sequence[str]) -> Settings:
        """The settings of a run on these nodes."""

    def launcher(self, settings: Settings, run: str, nodes: Sequence[str]) -> Launcher: ...

    def label(self, nodes: Collection[Node]) -> list[str]:
        """Returns what went wrong."""


def make_pool(settings: Settings, run: str) -> NodePool:
    if settings.on == "local":
        return LocalPool(settings)
    if settings.on != "k8s":
        raise UsageError(
            f"with --on {settings.on} there is no fleet to choose nodes from. Use --on k8s, or "
            f"`meshproof run --on {settings.on}` for the verdict of one world."
        )
    from meshproof.launchers.kubernetes.cluster_pool import ClusterPool

    return ClusterPool(settings, run)


class LocalPool:
    """Each node keeps its name and its share of this machine's devices in every group."""

    def __init__(self, settings: Settings) -> None:
        for option in ("nodes_file", "topology_key", "include_cordoned", "label"):
            if getattr(settings, option):
                raise UsageError(f"{flag_of(option)} has no use with --on local. Leave it out.")
        require_shared_folder(settings)
        self.settings = settings
        self._slots: dict[str, int] = {}

    def enrol(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        settings = self.settings
        if earlier and "nodes" not in settings.model_fields_set:
            settings = settings.model_copy(update={"nodes": len(earlier.nodes)})
        self.settings = with_devices(settings)
        self._slots = {node_name(slot): slot for slot in range(settings.nodes)}
        proven = previous.proven(earlier)
        return NodesDiscovered(
            tuple(FleetNode(name, proven=name in proven) for name in self._slots)
        ), Capacity()

    def look_again(self) -> Capacity:
        return Capacity()

    def placed(self, settings: Settings, nodes: Sequence[str]) -> Settings:
        return settings.model_copy(update={"nodes": len(nodes)})

    def launcher(self, settings: Settings, run: str, nodes: Sequence[str]) -> Launcher:
        return LocalLauncher(settings, run, [self._slots[name] for name in nodes])

    def label(self, nodes: Collection[Node]) -> list[str]:
        return ["local nodes take no labels"]

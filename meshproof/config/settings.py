"""The runner's settings, in sections. The options that nodes take come from `core.options`."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Generic

from typing_extensions import Self, TypeVar

from meshproof.config import node_names, pushgateway, runner_parsers
from meshproof.core import bands, parsers
from meshproof.core.errors import UsageError
from meshproof.core.options import (
    NODE_OPTIONS,
    CaseOptions,
    DeviceOptions,
    LimitOptions,
    Trait,
    declared,
    option,
    switch,
)
from meshproof.core.records import Waiver
from meshproof.core.redaction import safe_to_show
from meshproof.core.serialization import from_data


class InvalidOptions(UsageError):
    def __init__(self, why: str, *names: str) -> None:
        super().__init__(why)
        self.names = names  # of the options that it is about


@dataclass(frozen=True, kw_only=True)
class Section:
    given: frozenset[str] = field(default=frozenset(), compare=False)  # not left to their defaults

    def without_secrets(self) -> Self:
        """To be shown or stored. A value that may be a secret becomes `...`."""
        return self


@dataclass(frozen=True, kw_only=True)
class _Place:
    on: str = option(parsers.lowered, "LAUNCHER", "Where to run.", "local")
    nodes: int = option(
        parsers.integer(1), "N", "How many nodes. With --node, all that it names.", 1
    )


@dataclass(frozen=True, kw_only=True)
class WorldSettings(Section, DeviceOptions, _Place):
    env: tuple[str, ...] = option(
        runner_parsers.variable,
        "NAME=VALUE",
        "A variable for every rank.",
        (),
        traits=Trait.BY_NAME | Trait.MAPPING | Trait.FREE_TEXT | Trait.SECRET,
    )

    @property
    def environment(self) -> dict[str, str]:
        return runner_parsers.by_name(self.env)

    def without_secrets(self) -> Self:
        shown = (f"{n}={v if safe_to_show(n, v) else '...'}" for n, v in self.environment.items())
        return replace(self, env=tuple(shown))


def _waiver(given: Any) -> Waiver:
    return given if isinstance(given, Waiver) else from_data(Waiver, given)


@dataclass(frozen=True, kw_only=True)
class CaseSettings(Section, CaseOptions):
    # Only the runner can tell that they exist: a node may have yet to unpack them.
    checks: tuple[str, ...] = replace(
        NODE_OPTIONS["checks"], parse=runner_parsers.python_source
    ).as_field()
    waivers: tuple[Waiver, ...] = option(
        _waiver, "", "Failures that you know of, and accept.", (), traits=Trait.FILE_ONLY
    )
    baseline: Path | None = option(
        runner_parsers.path,
        "FILE",
        "An earlier results.json. A regression fails the run.",
        traits=Trait.INPUT_FILE,
    )
    band: tuple[str, ...] = option(
        bands.parse,
        "NAME=PERCENT",
        "How far a metric may fall below the earlier run's, as in bus_bandwidth=5% or all=5%.",
        (),
        traits=Trait.BY_NAME | Trait.MAPPING,
    )


@dataclass(frozen=True, kw_only=True)
class LimitSettings(Section, LimitOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class FleetSettings(Section):
    """Only `qualify` takes these."""

    nodes_file: Path | None = option(
        runner_parsers.path,
        "FILE",
        "The nodes' names, one a line or with commas between.",
        traits=Trait.INPUT_FILE | Trait.CHOOSES_NODES,
    )
    group_size: int = option(
        parsers.integer(2),
        "N",
        "How many nodes run together in the first round. If it is not given, groups can grow "
        "beyond the default so that a large fleet runs at once.",
        2,
    )
    topology_key: str | None = option(
        runner_parsers.label_key, "LABEL", "Group only nodes that share this label's value."
    )
    max_world_nodes: int | None = option(
        parsers.integer(2), "N", "The most nodes in a world of the last round."
    )
    max_parallel: int | None = option(
        parsers.integer(1), "N", "The most jobs that run at once. By default 128."
    )
    include_cordoned: bool = switch("Test cordoned nodes too. They stay cordoned.")
    previous: Path | None = option(
        runner_parsers.path,
        "FILE",
        "An earlier results.json: test the nodes that have no pass which covers this run.",
        traits=Trait.INPUT_FILE,
    )
    retest: bool = switch("With --previous, test the nodes that had qualified too.")
    idle: bool = switch("Test the nodes that are free now, and yield to other work.")
    max_nodes: int | None = option(
        parsers.integer(1), "N", "With --idle, the most nodes to test: those that waited longest."
    )
    quarantine: bool = switch("Taint or drain the nodes that fail, until they pass again.")
    max_quarantine: int | None = option(
        parsers.integer(0),
        "N",
        "The most nodes in quarantine. By default a tenth of the fleet, and at least one.",
    )
    label: bool = switch("Label each node with its verdict.")
    plan: bool = switch("Show the groups, and start nothing.")


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Section):
    name: str | None = option(
        runner_parsers.run_name, "NAME", "Of the run and all it creates. By default a new one."
    )
    out: Path = option(runner_parsers.path, "DIR", "Where the reports go.", Path("results"))
    history: Path | None = option(
        runner_parsers.path,
        "FILE",
        "An SQLite file that keeps every run. For `qualify` it also serves as --previous.",
        traits=Trait.INPUT_FILE,
    )
    push_metrics: str | None = option(
        pushgateway.checked,
        "URL",
        "A Pushgateway that gets the metrics, as in http://pushgateway:9091.",
        traits=Trait.SECRET,
    )

    def without_secrets(self) -> Self:
        return replace(self, push_metrics=None)


@dataclass(frozen=True, kw_only=True)
class LauncherOptions(Section):
    """Each launcher's section extends this one, and launchers may declare the same name.

    The runner heeds the fields below. They are options only where a launcher declares them so.
    """

    image: str | None = None
    node: tuple[str, ...] = ()  # the names of the nodes to run on
    detach: bool = False
    keep: bool = False

    @staticmethod
    def node_name(typed: str) -> str:
        """A name from `--nodes-file`, as this launcher's cluster spells it. Raises ValueError."""
        return node_names.as_typed(typed)

    def default_nodes(self) -> int:
        """How many nodes a run has if neither `--nodes` nor `--node` says."""
        return WorldSettings().nodes

    def check(self, world: WorldSettings, cases: CaseSettings) -> None:
        """Raises InvalidOptions for what this launcher cannot do."""


L = TypeVar("L", bound=LauncherOptions, default=LauncherOptions, covariant=True)


@dataclass(frozen=True)
class Settings(Generic[L]):
    world: WorldSettings
    cases: CaseSettings
    limits: LimitSettings
    launcher: L  # the section of the launcher that `world.on` names
    fleet: FleetSettings
    output: OutputSettings

    @property
    def sections(self) -> dict[str, Section]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def changed(self) -> dict[str, Any]:
        """By their flat names, the options that differ from their defaults."""
        return {
            name: getattr(section, name)
            for section in self.sections.values()
            for name, each in declared(section).items()
            if getattr(section, name) != each.default
        }

    def updated(self, **changes: Any) -> Self:
        """With new values for options of any section, by their flat names."""
        sections: dict[str, Any] = {}
        for key, section in self.sections.items():
            own = {name: changes.pop(name) for name in list(changes) if name in vars(section)}
            sections[key] = replace(section, **own)
        if changes:
            raise TypeError(f"no section has {', '.join(changes)}")
        return replace(self, **sections)

    def without_secrets(self) -> Self:
        sections: dict[str, Any] = {k: each.without_secrets() for k, each in self.sections.items()}
        return replace(self, **sections)

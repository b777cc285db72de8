"""Settings as command lines: for a node, and for a user who wants the run again."""

import shlex
from collections.abc import Iterable, Iterator

from meshproof.config.settings import FleetSettings, OutputSettings, Settings
from meshproof.core.options import NODE_OPTIONS, Trait, declared, flag_of, spelled
from meshproof.launchers.checks_archive import ChecksArchive
from meshproof.launchers.container import SHARED_MOUNT
from meshproof.launchers.interface import CLUSTER_DEFAULT

# In the first release's order, so that a manifest that a user keeps in git renders the same.
_LAST = ("image", "shared_dir", "selftest", "max_bytes", "expect")
_FOR_NODES = (*(name for name in NODE_OPTIONS if name not in (*_LAST, "checks")), *_LAST)
_NOT_REPEATED = {"env", "selftest", "detach", "keep", "waivers", *declared(OutputSettings)}


def node_arguments(settings: Settings, run: str, archive: ChecksArchive | None = None) -> list[str]:
    """Defaults are left out, so that an older image is never given a flag it did not need."""
    # The count is always given: a node would otherwise take it from an inherited WORLD_SIZE.
    always = [f"--run={run}", f"--nodes={settings.world.nodes}"]
    checks = archive.arguments if archive else _flags(settings, ["checks"])
    return [*always, *_flags(settings, _FOR_NODES), *checks]


def container_arguments(settings: Settings, run: str, archive: ChecksArchive | None) -> list[str]:
    """For a node that finds the shared folder and the user's checks mounted."""
    if settings.cases.shared_dir:
        settings = settings.updated(shared_dir=SHARED_MOUNT)
    return node_arguments(settings, run, archive)


def run_again(settings: Settings, of_fleet: bool = False) -> tuple[str, ...]:
    """The whole command, without its secrets and without where its reports go."""
    settings = settings.without_secrets()
    left_out = _NOT_REPEATED if of_fleet else _NOT_REPEATED | declared(FleetSettings).keys()
    one_of_several = settings.world.nodes == 1 and len(settings.launcher.node) > 1
    return (
        "meshproof",
        "qualify" if of_fleet else "selftest" if settings.cases.selftest else "run",
        *_flags(settings, [name for name in settings.changed() if name not in left_out]),
        *(["--nodes=1"] if one_of_several and not of_fleet else []),
        *_flags(settings, ["env"]),
    )


def follow_up(command: str, settings: Settings, run: str) -> str:
    """`attach` or `cleanup`, for this run."""
    on, own = settings.world.on, declared(settings.launcher)
    where = _flags(settings, [name for name in own if Trait.FINDS_RUN in own[name].traits])
    return shlex.join(
        ["meshproof", command, run, *[f"--on={on}"] * (on != CLUSTER_DEFAULT), *where]
    )


def _flags(settings: Settings, names: Iterable[str]) -> Iterator[str]:
    changed = settings.changed()
    for name in names:
        value = changed.get(name, ())
        for item in value if isinstance(value, tuple) else (value,):
            yield flag_of(name) if item is True else f"{flag_of(name)}={spelled(item)}"

"""Settings as command lines: for a node, and for a user who wants the run again."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from meshproof.config.settings import FLEET_OPTIONS, Settings, flag_of
from meshproof.core.redaction import looks_secret, safe_to_show
from meshproof.launchers import SHARED_MOUNT
from meshproof.launchers.checks_archive import ChecksArchive

_NODE_FIELDS = (
    *("ranks_per_node", "device", "backend", "profile", "keyword", "marks"),
    *("seed", "repeat", "duration", "case_timeout", "start_timeout", "silence_timeout"),
    *("max_restarts", "fail_fast", "image", "shared_dir", "selftest", "max_bytes", "expect"),
)
_NOT_REPEATED = (
    *("keyword", "marks", "seed", "repeat", "duration", "name", "out", "env", "selftest"),
    *("detach", "keep", "expect", "waivers", "baseline", *FLEET_OPTIONS),
)


def node_arguments(settings: Settings, run: str, archive: ChecksArchive | None = None) -> list[str]:
    """Defaults are left out, so that an older image is never given a flag it did not need."""
    checks = archive.arguments if archive else _flags(settings, ["checks"])
    # The count is always given: a node would otherwise take it from an inherited WORLD_SIZE.
    return [f"--run={run}", f"--nodes={settings.nodes}", *_flags(settings, _NODE_FIELDS), *checks]


def container_arguments(settings: Settings, run: str, archive: ChecksArchive | None) -> list[str]:
    """For a node that finds the shared folder and the user's checks mounted."""
    if settings.shared_dir:
        settings = settings.model_copy(update={"shared_dir": SHARED_MOUNT})
    return node_arguments(settings, run, archive)


def run_again(settings: Settings) -> tuple[str, ...]:
    """Without the choice of cases and the seed, which a report adds for each failure."""
    settings = without_secrets(settings)
    fields = [field for field in Settings.model_fields if field not in _NOT_REPEATED]
    one_of_several = settings.nodes == 1 and len(settings.node) > 1
    return (
        "meshproof",
        "selftest" if settings.selftest else "run",
        *_flags(settings, fields),
        *(["--nodes=1"] if one_of_several else []),
        *(f"--env={variable}" for variable in settings.env),
    )


def follow_up(command: str, settings: Settings, run: str) -> str:
    """`attach` or `cleanup`, for this run."""
    where = ("namespace", "context") if settings.on == "k8s" else ("on",)
    return shlex.join(["meshproof", command, run, *_flags(settings, where)])


def without_secrets(settings: Settings) -> Settings:
    """To be shown or stored. A value that may be a secret becomes `...`."""
    variables = tuple(
        f"{name}={value if safe_to_show(name, value) else '...'}"
        for name, value in settings.environment.items()
    )
    annotations = tuple(
        f"{name}={'...' if looks_secret(name, value) else value}"
        for name, value in settings.annotations.items()
    )
    return settings.model_copy(update={"env": variables, "annotation": annotations})


def _flags(settings: Settings, fields: Iterable[str]) -> Iterator[str]:
    for field in fields:
        value = getattr(settings, field)
        if value == Settings.model_fields[field].default:
            continue
        for item in value if isinstance(value, tuple) else (value,):
            yield flag_of(field) if item is True else f"{flag_of(field)}={_spelled(item)}"


def _spelled(value: str | float | Path) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

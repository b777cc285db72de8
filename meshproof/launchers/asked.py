"""What the settings ask a run to cover."""

import importlib.metadata
import shlex

from meshproof import __version__
from meshproof.analysis import waivers
from meshproof.analysis.coverage import ACCELERATOR, CPU
from meshproof.config.settings import Settings
from meshproof.core import times
from meshproof.core.coverage import CheckFile, Coverage
from meshproof.core.redaction import safe_to_show
from meshproof.launchers import checks_archive
from meshproof.launchers.registry import LAUNCHERS


def coverage_of(settings: Settings, started: float, attached: bool = False) -> Coverage:
    """The files of `--checks` may have changed since the start of a run that is `attached` to."""
    world, cases = settings.world, settings.cases
    today = times.day(started)
    choices = (("-k", cases.keyword), ("-m", cases.marks))
    if attached:
        checks = tuple(CheckFile(path, "") for path in cases.checks)
    else:
        checks = checks_archive.digests(cases.checks, settings.output.out)
    return Coverage(
        meshproof=__version__,
        launcher=world.on,
        image=settings.launcher.image or "",
        torch=_installed_torch() if LAUNCHERS[world.on].runs_here else "",
        variables=tuple(
            sorted(f"{n}={v}" for n, v in world.environment.items() if safe_to_show(n, v))
        ),
        device=CPU if world.device == "cpu" else ACCELERATOR,
        backend=world.backend,
        profile=cases.profile,
        selection=shlex.join(part for flag, text in choices if text for part in (flag, text)),
        checks=checks,
        ranks_per_node=world.ranks_per_node or 0,
        every_device=not world.ranks_per_node,
        repeats=cases.repeat or 0,
        seconds=cases.duration or 0.0,
        max_bytes=cases.max_bytes or 0,
        shared_dir=bool(cases.shared_dir),
        expect=cases.expect,
        waivers=tuple(each.case for each in cases.waivers if not waivers.has_expired(each, today)),
    )


def _installed_torch() -> str:
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return ""

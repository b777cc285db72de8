"""What `--on` chooses from."""

from collections.abc import Callable
from typing import Any

from meshproof.config.option_table import OptionTable
from meshproof.core.errors import UsageError
from meshproof.launchers.docker.launcher import Docker
from meshproof.launchers.interface import Launcher
from meshproof.launchers.kubernetes.launcher import Kubernetes
from meshproof.launchers.local import Local
from meshproof.launchers.slurm.launcher import Slurm

_BUILT_IN: list[Launcher[Any]] = [Local(), Docker(), Kubernetes(), Slurm()]

LAUNCHERS = {launcher.name: launcher for launcher in _BUILT_IN}


def option_table() -> OptionTable:
    return OptionTable({name: launcher.options for name, launcher in LAUNCHERS.items()})


def offering(method: Callable[..., object], on: str, otherwise: str) -> Launcher[Any]:
    """The launcher, if it has this optional method of `Launcher`. Raises UsageError."""
    able = [n for n, each in LAUNCHERS.items() if getattr(type(each), method.__name__) != method]
    if on not in able:
        raise UsageError(f"with --on {on} {otherwise}. Use --on {' or --on '.join(able)}.")
    return LAUNCHERS[on]

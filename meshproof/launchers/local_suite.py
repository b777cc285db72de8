"""The suite as installed on this machine. The runner starts it, and never imports it."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile

from meshproof.config.settings import CaseSettings, Settings, WorldSettings
from meshproof.core.errors import UsageError
from meshproof.core.installation import BOOT
from meshproof.launchers.command import node_arguments

SUPERVISOR = (sys.executable, str(BOOT), "meshproof.node.supervisor.main")


def missing_package() -> str | None:
    return next((name for name in ("torch", "pytest") if not importlib.util.find_spec(name)), None)


def node_command(settings: Settings, run: str) -> list[str]:
    if package := missing_package():
        raise UsageError(
            f"this needs {package} on this machine. Install meshproof's `suite` extra "
            '(pip install ".[suite]" in its checkout), or use `make conformance`.'
        )
    return [*SUPERVISOR, *node_arguments(settings, run), "--shared-machine", "--allow-cpu"]


def node_environment(world: WorldSettings) -> dict[str, str]:
    # Inside a training job, PET_* would speak of that job's nodes.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PET_")}
    return {**inherited, **world.environment}


def ask(settings: Settings, mode: str) -> str:
    """What `meshproof-node --mode` prints."""
    answer = subprocess.run(
        [*node_command(settings, "question"), f"--mode={mode}", "--node-rank=0"],
        env=node_environment(settings.world),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if answer.returncode:
        raise UsageError(answer.stderr.strip() or f"meshproof-node exited with {answer.returncode}")
    return answer.stdout


def with_devices(settings: Settings) -> Settings:
    """The settings with the device and the number of ranks that this machine gives."""
    if settings.world.device == "cpu":
        return settings
    return settings.updated(**json.loads(ask(settings, "devices")))


def require_shared_folder(cases: CaseSettings) -> None:
    """A folder that cannot be written would otherwise fail cases, and with them the nodes."""
    if cases.shared_dir:
        try:
            tempfile.TemporaryFile(dir=cases.shared_dir).close()
        except OSError as error:
            raise UsageError(
                f"cannot write to --shared-dir {cases.shared_dir}: {error.strerror}. "
                "Name a folder that exists."
            ) from None

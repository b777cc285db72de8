"""`--image`, through pyxis or Apptainer."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from meshproof.config import runner_parsers
from meshproof.config.settings import CaseSettings
from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers.slurm import client

_SQUASHFS = (".sqsh", ".sqfs", ".squashfs")
_WITH_REGISTRY = re.compile(r"^(localhost|[^/]*[.:][^/]*)/")


class Runtime(Enum):
    PYXIS = "pyxis"
    APPTAINER = "Apptainer"


@dataclass(frozen=True)
class Image:
    runtime: Runtime
    source: str  # as the runtime takes it

    @property
    def needs_pull(self) -> bool:
        """Once for the job: Apptainer would otherwise ask the registry from every node."""
        return self.runtime is Runtime.APPTAINER and "://" in self.source


def image(given: str) -> Image:
    """Its form chooses the runtime. A plain name goes to pyxis, unless srun lacks it."""
    if "://" in given:
        return Image(Runtime.APPTAINER, given)
    if given.startswith(("/", ".", "~")) or given.endswith((".sif", *_SQUASHFS)):
        path = runner_parsers.path(given).absolute()
        if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
            raise UsageError(f"--image {given}: there is no such file or folder.")
        return Image(Runtime.PYXIS if path.suffix in _SQUASHFS else Runtime.APPTAINER, str(path))
    if "#" in given:
        return Image(Runtime.PYXIS, given)
    if shutil.which("srun") and not has_pyxis():
        return Image(Runtime.APPTAINER, f"docker://{given}")
    return Image(Runtime.PYXIS, _WITH_REGISTRY.sub(r"\1#", given))


def has_pyxis() -> bool:
    with contextlib.suppress(LaunchError):
        return "--container-image" in client.call("srun", "--help")
    return False


def mounts(cases: CaseSettings, workdir: Path) -> list[str]:
    """The folders that a container sees under their own paths. Raises UsageError."""
    checks = (path if path.is_dir() else path.parent for path in map(Path, cases.checks))
    shared = [workdir / cases.shared_dir] if cases.shared_dir else []
    folders = list(dict.fromkeys(map(str, (workdir, *checks, *shared))))
    for folder in folders:
        if re.search("[,:]", folder):
            raise UsageError(f"a container cannot mount {folder}: its path has a comma or a colon.")
    return folders

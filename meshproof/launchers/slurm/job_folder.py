"""The folder that a job makes in the working folder, with a log for each node.

Files, since srun cuts labelled lines at 1,024 bytes and mixes up those without a label. They also
outlive the runner, and the node that runs the batch script.
"""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from meshproof.core.errors import LaunchError

NODES, NODE_SCRIPT, SLURM_LOG = "nodes", "node.sh", "slurm.log"
ENDED, REQUEUED = "ended", "requeued"  # empty files
EXIT_LINE = "meshproof-node exited with"  # and its code: the last line of a node's log
NO_FOLDER_EXIT = 73  # of a script that cannot make the folder, and so has nowhere to say why

_JOB_NAME = r"meshproof\.([a-z0-9-]+)"
_MOST_AT_ONCE = 4 << 20


def job_name(run: str) -> str:
    """With a dot, so that a user's own `meshproof-nightly` is never taken for a run."""
    return f"meshproof.{run}"


def run_of(name: str) -> str | None:
    found = re.fullmatch(_JOB_NAME, name)
    return found[1] if found else None


def node_log(node: object) -> str:
    return f"node-{node}.log"


@dataclass(frozen=True)
class JobFolder:
    workdir: Path
    run: str
    job: str

    @staticmethod
    def all_in(workdir: Path) -> list["JobFolder"]:
        named = (re.fullmatch(rf"\.{_JOB_NAME}\.(\d+)", name) for name in _listing(workdir))
        found = (JobFolder(workdir, *each.groups()) for each in named if each)
        return [folder for folder in found if os.access(folder.path, os.R_OK)]

    @property
    def path(self) -> Path:
        return self.workdir / f".{job_name(self.run)}.{self.job}"

    def files(self) -> list[str]:
        """NFS remembers that a name was missing, until the folder above it is listed."""
        if not (found := _listing(self.path)):
            _listing(self.workdir)
        return found

    def text(self, name: str) -> str:
        return self.read(name).decode(errors="replace")

    def read(self, name: str, offset: int = 0) -> bytes:
        """It is opened anew each time, since only then does NFS look for what others wrote."""
        with contextlib.suppress(OSError), (self.path / name).open("rb") as file:
            file.seek(offset)
            return file.read(_MOST_AT_ONCE)
        return b""

    def remove(self) -> None:
        try:
            shutil.rmtree(self.path)
        except OSError as error:
            if self.path.exists():
                raise LaunchError(f"could not remove {self.path}: {error.strerror}") from None


class NodeLogs:
    """Reads the nodes' logs as they grow."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._offsets: dict[int, int] = {}
        self._partial: dict[int, bytes] = {}
        self.exit_codes: dict[int, int] = {}

    def new_lines(self, node: int) -> list[bytes]:
        """The whole ones. The last line of all goes to `exit_codes`."""
        lines: list[bytes] = []
        while data := self._folder.read(node_log(node), self._offsets.get(node, 0)):
            self._offsets[node] = self._offsets.get(node, 0) + len(data)
            *more, self._partial[node] = (self._partial.get(node, b"") + data).split(b"\n")
            lines += filter(None, more)
            if len(data) < _MOST_AT_ONCE:
                break
        if lines and (found := re.fullmatch(rf"{EXIT_LINE} (\d+)".encode(), lines[-1])):
            self.exit_codes[node] = int(found[1])
            lines.pop()
        return lines


def _listing(folder: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(entry.name for entry in folder.iterdir())
    return []

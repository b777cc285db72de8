"""The folder that a supervisor shares with the ranks of one world."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from meshproof.core.serialization import to_data

SCRATCH_VARIABLE = "MESHPROOF_SCRATCH"  # set in each rank


@dataclass(frozen=True)
class Scratch:
    """The files through which one world's ranks reach their supervisor."""

    folder: Path

    @staticmethod
    def of_this_rank() -> "Scratch":
        return Scratch(Path(os.environ[SCRATCH_VARIABLE]))

    @property
    def socket(self) -> Path:
        return self.folder / "socket"

    def output(self, rank: int) -> Path:
        return self.folder / f"output-{rank}"

    def stack(self, rank: int) -> Path:
        return self.folder / f"stack-{rank}"

    def preforked(self, rank: int) -> Path:
        return self.folder / f"preforked-{rank}"

    def paths(self, rank: int) -> Path:
        return self.folder / f"paths-{rank}"

    def health(self, rank: int) -> Path:
        return self.folder / f"health-{rank}"


def put(file: Path, value: object) -> None:
    """As JSON, and whole: another process reads it, and this one may be killed at any time."""
    fresh = file.with_suffix(".new")
    fresh.write_text(json.dumps(to_data(value)))
    fresh.replace(file)

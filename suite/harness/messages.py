"""What a supervisor and its own ranks say to each other: lines of JSON on a Unix socket."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshproof.measures import Measures
from meshproof.records import Outcome, RankReady, Tally
from meshproof.typed import from_data, to_data

JOB_VARIABLE = "MESHPROOF_JOB"
SCRATCH_VARIABLE = "MESHPROOF_SCRATCH"  # set in each rank


@dataclass(frozen=True)
class Job:
    """All that a rank must know before it collects the checks."""

    node_name: str
    nodes: int
    ranks_per_node: int
    device: str
    backend: str  # empty for torch's own choice
    first_device: int
    shares_device: bool  # all ranks of the world take turns on the machine's only device
    seed: int
    profile: str
    keyword: str
    marks: str
    checks: tuple[str, ...]
    shared_dir: str
    selftest: bool
    sustained: bool  # it has a --duration
    max_bytes: int | None
    expect: tuple[str, ...]
    case_timeout: float
    group_timeout: float

    @property
    def size(self) -> int:
        return self.nodes * self.ranks_per_node

    def as_environment(self) -> dict[str, str]:
        return {JOB_VARIABLE: json.dumps(to_data(self))}

    @staticmethod
    def from_environment() -> "Job":
        return from_data(Job, json.loads(os.environ[JOB_VARIABLE]))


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

    def standby(self, rank: int) -> Path:
        return self.folder / f"standby-{rank}"

    def paths(self, rank: int) -> Path:
        return self.folder / f"paths-{rank}"

    def health(self, rank: int) -> Path:
        return self.folder / f"health-{rank}"


@dataclass(frozen=True)
class Joined:
    """First on each connection. A rank has two: its own, and its keeper's."""

    rank: int
    pid: int
    keeper: bool


@dataclass(frozen=True)
class Collected:
    cases: tuple[str, ...]
    problem: str = ""


@dataclass(frozen=True)
class Report:
    """A rank's end of a case, or of its start-up."""

    outcome: Outcome
    seconds: float = 0.0
    tally: Tally | None = None
    notes: tuple[str, ...] = ()
    left_at: str = ""  # where an exception took it out of the check, if one did
    spoilt: bool = False  # its groups or its device cannot be used again
    groups: int = 0  # made so far; ranks that disagree on it can never meet in a new one
    ready: RankReady | None = None
    measures: Measures | None = None


@dataclass(frozen=True)
class Stepped:
    """The case has finished one of its steps, each of which may take the case timeout."""


@dataclass(frozen=True)
class Died:
    code: int


@dataclass(frozen=True)
class RunCase:
    index: int
    seed: int


@dataclass(frozen=True)
class Look:
    """Asks a rank where it is. It answers with `Seen`."""


@dataclass(frozen=True)
class Seen:
    outcome: Outcome


@dataclass(frozen=True)
class Finish:
    pass


Message = Joined | Collected | Report | Stepped | Died | RunCase | Look | Seen | Finish
_KINDS: dict[str, type[Message]] = {kind.__name__: kind for kind in Message.__args__}


def pack(message: Message) -> bytes:
    return json.dumps([type(message).__name__, to_data(message)]).encode() + b"\n"


def unpack(line: bytes) -> Any:
    kind, data = json.loads(line)
    return from_data(_KINDS[kind], data)

"""What a supervisor and its own ranks say to each other: lines of JSON on a Unix socket."""

import json
from dataclasses import dataclass
from typing import Any

from meshproof.core.measurements import Measurements
from meshproof.core.records import Audit, ErrorStats, InjectedFault, Outcome, RankReady, Scope
from meshproof.core.serialization import from_data, to_data


@dataclass(frozen=True)
class Joined:
    """First on each connection. A rank has two: its own, and its wrapper's."""

    rank: int
    pid: int
    wrapper: bool


@dataclass(frozen=True)
class Collected:
    cases: tuple[str, ...]
    problem: str = ""
    scopes: tuple[Scope, ...] = ()


@dataclass(frozen=True)
class Report:
    """A rank's end of a case, or of its start-up."""

    outcome: Outcome
    seconds: float = 0.0
    tally: ErrorStats | None = None
    notes: tuple[str, ...] = ()
    left_at: str = ""  # where an exception took it out of the check, if one did
    unusable: bool = False  # its groups or its device cannot be used again
    groups: int = 0  # made so far; ranks that disagree on it can never meet in a new one
    ready: RankReady | None = None
    measures: Measurements | None = None
    injected: InjectedFault | None = None
    audit: Audit | None = None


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
    audit: bool = False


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

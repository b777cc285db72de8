"""The records that nodes print and that every report is made from.

A record is one line, so it survives `kubectl logs` and its prefixes:

    @mp1 RUN WRITER NUMBER KIND {json} CHECKSUM

WRITER is a node's rank, or `runner`. Each writer numbers its records from 0 and closes with `End`.
"""

import json
import re
import zlib
from dataclasses import dataclass, field, replace
from enum import Enum

from meshproof.core import legacy
from meshproof.core.coverage import Coverage
from meshproof.core.drift import Drift
from meshproof.core.measurements import Measurements, Recurrence
from meshproof.core.serialization import from_data, to_data
from meshproof.core.votes import Voters

PROTOCOL = 1
RUNNER = -1  # the writer of the runner's own records

FAILED_FAST = "--fail-fast stopped the run at the first failure"  # by the nodes, or the runner
MARK = "@mp"
MARKER = rf"{MARK}\d{{1,4}} "  # a pattern for the start of a record
_MARKER = re.compile(MARKER)
_LINE = re.compile(r"(\S+) (\d{1,9}|runner) (\d{1,12}) (\w+) (\{.*\}) ([0-9a-f]{8})")


class RankStatus(str, Enum):
    """How a case ended on one rank."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    KNOWN = "known"
    RAISED = "raised"
    CRASHED = "crashed"
    UNFINISHED = "unfinished"

    @property
    def went_well(self) -> bool:
        return self in (RankStatus.PASSED, RankStatus.SKIPPED, RankStatus.KNOWN)

    @property
    def broke_off(self) -> bool:
        return self in (RankStatus.CRASHED, RankStatus.RAISED)

    @property
    def is_reported_fault(self) -> bool:
        """The rank lived to tell of it."""
        return self in (RankStatus.FAILED, RankStatus.RAISED)


class Scope(str, Enum):
    """What a check tests, which decides what its failure says of a node."""

    HEALTH = "health"  # what drivers say of a part
    DEVICE = "device"  # one device, with no communication
    LINK = "link"
    TRAINING = "training"  # or anything else that many parts have a share in

    @property
    def is_of_one_node(self) -> bool:
        """Such a case needs no peer, and has the same id in a world of any size."""
        return self in (Scope.DEVICE, Scope.HEALTH)


class AbortReason(str, Enum):
    """Why a case was ended while ranks were still in it."""

    OVERDUE = "overdue"
    ABANDONED = "abandoned"  # a rank crashed, raised or failed, and left the others waiting
    LOST = "lost"  # a node went away


class Deferral(str, Enum):
    """Why `qualify --idle` left a node for a later run. None of these speaks against the node."""

    BUSY = "busy"
    PREEMPTED = "preempted"
    SET_ASIDE = "set_aside"  # someone has cordoned, tainted, drained or reserved it
    NOT_CHOSEN = "not_chosen"  # beyond --max-nodes, or not among this run's nodes


@dataclass(frozen=True)
class NcclWarning:
    text: str
    peer: str = ""  # the address of the other end, if it names one
    adapter: str = ""


class Phase(str, Enum):
    FORWARD = "forward"
    BACKWARD = "backward"
    UPDATE = "update"


@dataclass(frozen=True)
class Location:
    """Where a case first went wrong, as far as known."""

    step: int | None = None
    phase: Phase | None = None
    module: str | None = None  # a name from `named_modules()`, which is empty for the whole model
    operation: str | None = None  # such as aten.mm
    precision: str | None = None
    shape: tuple[int, ...] | None = None  # of the operation's result


@dataclass(frozen=True)
class Outcome:
    """What some ranks of one node saw alike."""

    ranks: tuple[int, ...]
    ending: RankStatus
    message: str = ""
    detail: str = ""  # a traceback, a stack or the last output
    victim: bool = False  # waited for other ranks, or lost its connection to them
    position: int | None = None  # of the first mismatch, among the case's comparisons
    own: bool = False  # its mismatch or its device's error came about with no communication
    issued: dict[str, int] = field(default_factory=dict)  # per group, its last collective
    awaited: dict[str, int] = field(default_factory=dict)  # per group, its first unfinished one
    warning: NcclWarning | None = None  # NCCL's first in this case
    over_nvlink: bool = False  # its error came from a link or a peer in its NVLink domain
    location: Location | None = None  # of the first mismatch
    order: int = 0  # of that location in its step's execution, which settles equal positions
    recurrence: Recurrence | None = None  # of a device's wrong result


@dataclass(frozen=True)
class ErrorStats:
    """How much was compared with the reference, and the error that came nearest its tolerance."""

    compared: int = 0
    share: float = 0.0  # what `compared` would be if all shards were of equal size
    error: float = 0.0
    bound: float = 1.0

    def __post_init__(self) -> None:
        if self.bound <= 0:
            raise ValueError("a tolerance must be above 0")

    def __add__(self, other: "ErrorStats") -> "ErrorStats":
        worst = max(self, other, key=lambda each: (each.error / each.bound, each.compared > 0))
        compared, share = self.compared + other.compared, self.share + other.share
        return ErrorStats(compared, share, worst.error, worst.bound)


@dataclass(frozen=True)
class NodeStarted:
    """A node's first record."""

    suite: str
    node: str
    nodes: int
    started: float
    seed: int = 0
    profile: str = ""
    image: str = ""
    selftest: bool = False
    expect: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeSetup:
    """How a node uses its devices."""

    device: str
    ranks_per_node: int
    facts: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # about the machine, each with its fix
    obstacle: str = ""  # why this node stopped the run before its first case


@dataclass(frozen=True)
class DevicesUnusable:
    """The node has accelerators, and their driver does not start. It replaces NodeSetup."""

    why: str


@dataclass(frozen=True)
class Plan:
    cases: tuple[str, ...]
    meeting: str = ""  # made up by node 0; tells apart two runs that have one name
    scopes: tuple[Scope, ...] = ()  # of each case


@dataclass(frozen=True)
class RankReady:
    rank: int
    device: str
    facts: dict[str, str] = field(default_factory=dict)
    accelerator: str = ""  # the kind that the machine has, used or not
    accelerators: int = 0


@dataclass(frozen=True)
class StartFailed:
    """A world whose nodes met, but whose ranks did not all come up."""

    outcomes: tuple[Outcome, ...]
    seconds: float = 0.0
    cut: AbortReason | None = None


@dataclass(frozen=True)
class InjectedFault:
    """In a selftest, what was put under a case."""

    name: str
    effect: str
    due: bool = False  # the case is one that it must trigger in
    triggered: bool = False  # it changed something on some rank
    rank: int | None = None  # the only culprit that it may have, if it lies in one device
    operation: str = ""  # that the failure must name

    def __add__(self, other: "InjectedFault") -> "InjectedFault":
        due, triggered = self.due or other.due, self.triggered or other.triggered
        return replace(self, due=due, triggered=triggered)


class AuditResult(str, Enum):
    """In the order in which they explain a failure."""

    WRONG_OPERATION = "wrong_operation"  # and another rank gets it right from the same inputs
    CHANGED_IN_COLLECTIVE = "changed_in_collective"
    WRONG_ON_PEER_TOO = "wrong_on_peer_too"
    RIGHT = "right"


@dataclass(frozen=True)
class Audit:
    """What a rank found when a failed case ran again, with each operation checked by the host."""

    rank: int
    result: AuditResult
    message: str = ""
    location: Location | None = None
    operations: int = 0  # that were compared
    unjudged: tuple[str, ...] = ()  # the operations that the host could give no answer for
    failed_again: bool = False
    of_own_check: bool = False  # a user's, whose plan may be wrong on only some ranks


@dataclass(frozen=True)
class CaseBegun:
    case: str


@dataclass(frozen=True)
class CaseEnded:
    """One node's part of a case. Few of the repeats that go well are recorded."""

    case: str
    seconds: float
    outcomes: tuple[Outcome, ...]
    tally: ErrorStats | None = None
    notes: tuple[str, ...] = ()
    cut: AbortReason | None = None
    advancing: bool = False  # collectives were still being issued when it was cut
    repeat: int = 0
    seed: int = 0
    measures: Measurements | None = None
    injected: InjectedFault | None = None
    audits: tuple[Audit, ...] = ()


@dataclass(frozen=True)
class Heartbeat:
    """Printed when there has been nothing else to say for a while."""

    seconds: int = 0


@dataclass(frozen=True)
class NodesAbsent:
    """Nodes that had not reached node 0 by the start timeout."""

    nodes: tuple[int, ...]


@dataclass(frozen=True)
class ConnectionProbe:
    """The writer tried to connect to other nodes."""

    unreachable: dict[str, str]  # by node rank: the address, the port and the error


@dataclass(frozen=True)
class NodeLost:
    """Node `seen_by` stopped hearing from `node`."""

    node: int
    seen_by: int
    why: str
    told_to_stop: bool = False


@dataclass(frozen=True)
class End:
    """A writer's last record. With a `problem`, the run cannot pass."""

    problem: str = ""
    told_to_stop: bool = False
    signal: int = 0  # that interrupted the runner
    repeats: int = 0  # whole passes over the plan
    seconds: float = 0.0  # that they took
    nodes_taken: bool = False  # other work had the nodes first, and the runner did not wait


@dataclass(frozen=True)
class Waiver:
    case: str  # an id, where `*` stands for any text
    reason: str
    expires: str = ""  # the last day on which it holds, as YYYY-MM-DD


@dataclass(frozen=True)
class Change:
    """One difference between an earlier run and a later one."""

    kind: str
    subject: str
    old: str
    new: str
    regression: bool = False


@dataclass(frozen=True)
class ComparedFigure:
    """A throughput or a bandwidth in both runs. It is None in one that did not measure it."""

    subject: str
    unit: str
    old: float | None
    new: float | None
    band: float | None = None  # the share by which it may fall, or None if it was not judged
    regression: bool = False


@dataclass(frozen=True)
class Comparison:
    """The runner compared the results with those of an earlier run."""

    baseline: str  # that run's name
    changes: tuple[Change, ...] = ()
    obstacle: str = ""  # why the two cannot be compared
    figures: tuple[ComparedFigure, ...] = ()
    same_environment: bool = False  # both runs show theirs, and nothing in it differs


@dataclass(frozen=True)
class HistoryUpdated:
    """The runner added the results to `--history`, and found these drifts there."""

    drifts: tuple[Drift, ...] = ()
    problem: str = ""  # why it could not


@dataclass(frozen=True)
class StoredDigests:
    """Those of the run that the runner was given as a baseline, which vote too."""

    voters: Voters


@dataclass(frozen=True)
class RunStarted:
    """The runner's first record."""

    runner: str
    launcher: str
    nodes: int
    started: float
    command: tuple[str, ...] = ()  # runs it again
    allowed: tuple[str, ...] = ()  # the only nodes that it may run on, if any were named
    waivers: tuple[Waiver, ...] = ()
    coverage: Coverage | None = None  # that was asked for


@dataclass(frozen=True)
class NodePlaced:
    """Where the launcher says that a node runs, and from which image."""

    node: int
    name: str = ""
    image_digest: str = ""


@dataclass(frozen=True)
class NodeExited:
    """The launcher saw a node's process or pod end."""

    node: int
    why: str
    crashed: bool = False  # killed, as opposed to leaving with a verdict's exit code
    removed: bool = False  # evicted, preempted or deleted, which is no fault of the node
    preempted: bool = False  # it was removed to make room, and not because anything broke


@dataclass(frozen=True)
class FleetNode:
    """A node of a fleet, as it was before any test."""

    name: str
    kind: str = ""  # only nodes of one kind can form a world
    domain: str = ""  # its value of --topology-key
    obstacle: str = ""  # why no pod can go there
    defect: str = ""  # what it lacks that its peer group has, or the cluster says is wrong
    proven: bool = False  # it qualified in the --previous run, and is here only as a partner
    deferred: Deferral | None = None  # with --idle, if its obstacle is of such a kind


@dataclass(frozen=True)
class QualificationStarted:
    """Marks the runner's log as a fleet's. Each of its groups is a run with logs of its own."""

    duration: float = 0.0
    needs_peers: tuple[str, ...] = ()  # the expectations that a node alone cannot meet
    previous: str = ""  # the results.json of --previous, without its cases
    retest: bool = False  # no earlier pass is taken over
    caveats: tuple[str, ...] = ()  # of the test itself, which stay with the nodes that pass it
    idle: bool = False


@dataclass(frozen=True)
class NodesDiscovered:
    members: tuple[FleetNode, ...]
    caveats: tuple[str, ...] = ()
    departed: tuple[str, ...] = ()  # nodes of the --previous run that the fleet no longer has


@dataclass(frozen=True)
class GroupFinished:
    """A group's run has ended, and its logs hold this many records."""

    run: str
    round: int
    nodes: tuple[str, ...]
    records: int
    timed: bool = False  # it was given --duration


@dataclass(frozen=True)
class NodeUnavailable:
    """A node that could not take part in the last round, or with --idle in the second."""

    node: str
    why: str
    deferred: Deferral | None = None


@dataclass(frozen=True)
class QuarantineApplied:
    """What `--quarantine` did once the rounds were over."""

    marked: tuple[str, ...] = ()
    lifted: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()  # were in quarantine before, and still are
    remarks: tuple[str, ...] = ()  # why a node was not marked or lifted


Record = (
    NodeStarted | NodeSetup | DevicesUnusable | Plan | RankReady | StartFailed
    | CaseBegun | CaseEnded | Heartbeat | NodesAbsent | ConnectionProbe | NodeLost | End
    | RunStarted | NodePlaced | NodeExited | Comparison | StoredDigests | HistoryUpdated
    | QualificationStarted | NodesDiscovered | GroupFinished | NodeUnavailable | QuarantineApplied
)  # fmt: skip
# The names in stored logs, which never change. A kind that is not here is passed over.
KINDS: dict[str, type[Record]] = {
    "Hello": NodeStarted,
    "Setup": NodeSetup,
    "Plan": Plan,
    "RankReady": RankReady,
    "StartFailed": StartFailed,
    "CaseBegun": CaseBegun,
    "CaseEnded": CaseEnded,
    "Alive": Heartbeat,
    "Absent": NodesAbsent,
    "Probe": ConnectionProbe,
    "Lost": NodeLost,
    "End": End,
    "Launched": RunStarted,
    "Placed": NodePlaced,
    "Exited": NodeExited,
    "Compared": Comparison,
    "Qualifying": QualificationStarted,
    "Enrolled": NodesDiscovered,
    "Tried": GroupFinished,
    "Withheld": NodeUnavailable,
    "Unusable": DevicesUnusable,
    "Digests": StoredDigests,
    "History": HistoryUpdated,
    "QuarantineApplied": QuarantineApplied,
}
STORED_NAMES = {kind: name for name, kind in KINDS.items()}


@dataclass(frozen=True)
class Entry:
    """A record in its place. `record` is None for a kind that a later version added."""

    run: str
    writer: int
    number: int
    record: Record | None


class DamagedRecord(ValueError):
    pass


class OtherProtocol(ValueError):
    pass


def encode(run: str, writer: int, number: int, record: Record) -> str:
    # With "@" escaped, no text inside a record can be taken for the start of another.
    body = json.dumps(to_data(record), separators=(",", ":")).replace("@", "\\u0040")
    name, kind = "runner" if writer == RUNNER else writer, STORED_NAMES[type(record)]
    text = f"{MARK}{PROTOCOL} {run} {name} {number} {kind} {body}"
    return f"{text} {_checksum(text)}"


def decode(line: str) -> Entry | None:
    """The record on a line, after any prefix, or None if the line is ordinary output."""
    marker = _MARKER.search(line)
    if not marker:
        return None
    found = _LINE.fullmatch(line.rstrip(), marker.end())
    if not found or _checksum(line[marker.start() : found.end(5)]) != found[6]:
        raise DamagedRecord("a record is cut short or fails its checksum")
    run, writer, number, name, body, _ = found.groups()
    try:
        data = json.loads(body)
        if int(protocol := marker[0].removeprefix(MARK).strip()) != PROTOCOL:
            raise OtherProtocol(
                f"the image (meshproof {data.get('suite', 'of another version')}) writes records "
                f"of protocol {protocol}"
            )
        record = (
            from_data(KINDS[name], legacy.upgrade_record(name, data)) if name in KINDS else None
        )
    except OtherProtocol:
        raise
    except (ValueError, RecursionError) as error:
        raise DamagedRecord(f"a {name} record cannot be read: {error}") from error
    return Entry(run, RUNNER if writer == "runner" else int(writer), int(number), record)


def has_marker(line: str) -> bool:
    """Whether `decode` takes the line for a record, whole or damaged."""
    return bool(_MARKER.search(line))


def defuse(output: str) -> str:
    """Change text that ranks print so that it cannot be read as a record."""
    return output.replace(MARK, "@ mp")


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"

"""What a run found. `Results` is `results.json`."""

from dataclasses import dataclass, field
from enum import Enum

from meshproof.core import legacy
from meshproof.core.coverage import Coverage, OpenFailure
from meshproof.core.drift import Drift
from meshproof.core.grouping import grouped
from meshproof.core.measurements import Curve, Steps
from meshproof.core.module_errors import ModuleErrors
from meshproof.core.observations import Observation
from meshproof.core.records import Comparison, Deferral, InjectedFault, Location, Scope, Waiver
from meshproof.core.serialization import from_data

SCHEMA = 1
GATE = "gate"  # the launcher of a run by `meshproof gate`


class Verdict(str, Enum):
    PASS = "pass"
    FAIL = "fail"
    INCOMPLETE = "incomplete"

    @property
    def exit_code(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCOMPLETE: 3}[self]


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"
    KNOWN = "known"
    NOT_RUN = "not_run"

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.ERROR)


class CaseKind(str, Enum):
    """Where a case comes from. Its family does not tell, since a user's file may have any name."""

    CHECK = "check"
    EXPECTATION = "expectation"  # one --expect
    BASELINE = "baseline"  # the comparison with --baseline
    NODE = "node"  # the verdict of one node of a fleet
    FAULT = "fault"  # whether a selftest caught one fault


class SuspectKind(str, Enum):
    RANK = "rank"
    NIC = "nic"
    NODE = "node"
    LINK = "link"


class NodeVerdict(str, Enum):
    QUALIFIED = "qualified"
    FAILED = "failed"
    SUSPECT = "suspect"
    UNTESTED = "untested"

    @property
    def is_bad(self) -> bool:
        return self in (NodeVerdict.FAILED, NodeVerdict.SUSPECT)

    @property
    def gravity(self) -> int:
        return (self.QUALIFIED, self.UNTESTED, self.SUSPECT, self.FAILED).index(self)


@dataclass(frozen=True)
class Rank:
    rank: int
    node: str
    device: str
    image_digest: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)  # by the names in measurements.METRICS
    accelerators: int = 0  # that its machine has, used or not
    digests: dict[str, str] = field(default_factory=dict)  # of the votes that it passed, by key

    @property
    def device_kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def on_cpu(self) -> bool:
        return self.device_kind == "cpu"


@dataclass(frozen=True)
class Reproducer:
    """A script that needs only torch, and runs the operation that went wrong on one rank."""

    rank: int
    script: str


class Cause(str, Enum):
    """Where the audit found that a mismatch came from."""

    DEVICE = "device"
    COLLECTIVE = "collective"
    SOFTWARE = "software"


@dataclass(frozen=True)
class Case:
    id: str
    status: Status
    seconds: float = 0.0
    message: str = ""
    culprits: tuple[int, ...] = ()
    detail: str = ""
    error: float | None = None
    bound: float | None = None
    notes: tuple[str, ...] = ()
    seed: int | None = None  # of the repeat that went wrong
    relayed: bool = False  # its wrong values came through collectives, perhaps from other ranks
    slow: bool = False  # its numbers were right, and its culprits are stragglers
    waiver: str = ""  # the pattern of the waiver that made it `known`
    faulty_nodes: tuple[str, ...] = ()  # those with a part that a driver says is at fault
    warned: bool = False  # it gave some node a warning
    kind: CaseKind = CaseKind.CHECK
    scope: Scope = Scope.TRAINING
    injected: InjectedFault | None = None  # in a selftest
    caught_by: tuple[str, ...] = ()  # the ids of the cases that caught the injected fault
    location: Location | None = None
    disputed: tuple[int, ...] = ()  # ranks that disagree in a vote, where none has a majority
    reproducers: tuple[Reproducer, ...] = ()
    cause: Cause | None = None
    modules: ModuleErrors | None = None
    in_plan: bool = False  # the software at fault is a user's own parallel plan

    @property
    def is_of_devices(self) -> bool:
        """Whether its culprits' own devices have failed it, with no communication."""
        own = self.scope is Scope.DEVICE or self.cause is Cause.DEVICE
        return own and self.status is Status.FAILED

    @property
    def family(self) -> str:
        return family_of(self.id)

    @property
    def name(self) -> str:
        return self.id.partition("::")[2] or self.id


@dataclass(frozen=True)
class Suspect:
    kind: SuspectKind
    nodes: tuple[str, ...]
    ranks: tuple[int, ...]
    why: str
    observed: tuple[Observation, ...] = ()  # one, or one for each device


@dataclass(frozen=True)
class EarlierVerdict:
    """A node's verdict in an earlier run."""

    run: str
    verdict: NodeVerdict
    why: str = ""
    tested: str = ""


@dataclass(frozen=True)
class Node:
    name: str
    verdict: NodeVerdict
    facts: dict[str, str] = field(default_factory=dict)
    why: str = ""  # the evidence for the verdict
    caveat: str = ""  # what it qualified without being tested for
    history: tuple[EarlierVerdict, ...] = ()  # with --previous; the oldest first
    warnings: tuple[str, ...] = ()  # about its parts, and what could not be read of them
    must_pass: tuple[str, ...] = ()  # the checks and metrics that clear it in a --previous run
    carried_from: EarlierVerdict | None = None  # its bad verdict, if it was not tested again
    unnamed: bool = False  # it never started, so `name` only gives its rank
    run: str = ""  # that gave the verdict
    tested: str = ""  # when that run started
    coverage: Coverage | None = None  # of the test that gave the verdict
    open_failures: tuple[OpenFailure, ...] = ()
    setup_caveats: tuple[str, ...] = ()  # of the test that it passed, which --previous repeats
    deferred: Deferral | None = None  # why --idle did not test it. Any verdict is an earlier run's
    tried: str = ""  # when a run last took it, if that run reached no new verdict
    quarantined: bool = False  # as this run's --quarantine left it


@dataclass(frozen=True)
class FaultyDevice:
    """A device with an open failure, which counts against any node that it is seen in."""

    serial: str
    uuid: str
    found: EarlierVerdict  # of the node that it was in
    failure: OpenFailure


@dataclass(frozen=True)
class Sweep:
    """The bandwidth between each pair of one world's nodes, on its slowest rail."""

    nodes: tuple[str, ...]
    bandwidths: tuple[tuple[float, ...], ...]  # GB/s, a row per node; 0 where none was measured


@dataclass(frozen=True)
class Results:
    schema: int
    run: str
    verdict: Verdict
    reason: str
    ranks: tuple[Rank, ...] = ()
    cases: tuple[Case, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    nodes: tuple[Node, ...] = ()
    problems: tuple[str, ...] = ()  # all that kept the run from being whole, first cause first
    caveats: tuple[str, ...] = ()  # what a pass does not show
    started: str = ""
    launcher: str = ""
    image: str = ""
    profile: str = ""
    seed: int | None = None
    repeats: int = 0
    seconds_tested: float = 0.0  # for which the cases ran
    of_fleet: bool = False  # made by `qualify`, from many runs
    rounds: int = 0  # of `qualify`
    curves: tuple[Curve, ...] = ()
    sweeps: tuple[Sweep, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    comparison: Comparison | None = None  # with --baseline
    versions: dict[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    selftest: bool = False  # faults were injected, so this says nothing of the hardware
    signal: int = 0  # that interrupted the run
    coverage: Coverage | None = None  # that was asked for
    departed: tuple[Node, ...] = ()  # left the fleet with open failures, and may come back
    faulty_devices: tuple[FaultyDevice, ...] = ()  # of `qualify`, with those of earlier runs
    drifts: tuple[Drift, ...] = ()  # with --history; the greatest loss first
    left: tuple[str, ...] = ()  # the nodes of the earlier results that the cluster no longer has
    steps: Steps | None = None  # of the family `throughput`

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else self.verdict.exit_code

    @property
    def has_node_lists(self) -> bool:
        return self.of_fleet or self.launcher == GATE

    @property
    def check_cases(self) -> list[Case]:
        """Every case but those that stand for a fleet's nodes."""
        return [case for case in self.cases if case.kind is not CaseKind.NODE]

    def ranks_by_node(self) -> dict[str, list[Rank]]:
        return dict(grouped((rank.node, rank) for rank in self.ranks))

    def count(self, status: Status) -> int:
        return sum(case.status is status for case in self.cases)


def results_from(data: object) -> Results:
    """From the JSON data of this release or an earlier one. Raises ValueError."""
    return from_data(Results, legacy.upgrade_results(data) if isinstance(data, dict) else data)


def family_of(case_id: str) -> str:
    return case_id.partition("::")[0]


def check_of(case_id: str) -> str:
    """The id without its parameters."""
    return case_id.partition("[")[0]

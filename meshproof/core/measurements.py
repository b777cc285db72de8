"""What ranks measure of their devices and links, as it travels in a case's record."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from meshproof.core.module_errors import ModuleErrors
from meshproof.core.sums import combined
from meshproof.core.votes import Ballot


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    between_nodes: bool = False  # a world of one node does not measure it
    of_world: bool = False  # all ranks have a part in it, and it changes with their number
    lower_is_better: bool = False

    def worst_first(self, values: Iterable[float]) -> list[float]:
        return sorted(values, reverse=self.lower_is_better)


MATMUL, MEMORY, HOST = "matmul_throughput", "memory_bandwidth", "host_bandwidth"
PAIR, PEER = "pair_bandwidth", "peer_bandwidth"
BUS, NODE_BUS = "bus_bandwidth", "node_bus_bandwidth"
RDMA_RATE = "rdma_rate"
FORWARD, BACKWARD = OF_A_LAYER = "forward_throughput", "backward_throughput"
TOKENS, TRAINING = "tokens_per_second", "training_throughput"
MATMUL_SHARE, STEP_SPREAD, SCALING = "matmul_share", "step_spread", "scaling_efficiency"
TRAINING_LOAD = "training_load"  # a fact: the model and the mesh that were timed
SHARED_DEVICE = "shared_device"  # a fact of ranks that take turns on one, whose speeds mean nothing

# The metrics that each rank has, by the names that `--expect` and `results.json` use.
METRICS = {
    MATMUL: Metric("matmul throughput", "TFLOP/s"),
    MEMORY: Metric("memory bandwidth", "GB/s"),
    HOST: Metric("bandwidth from the host", "GB/s"),
    PEER: Metric("bandwidth to the node's other ranks", "GB/s"),
    PAIR: Metric("bandwidth to other nodes", "GB/s", between_nodes=True),
    NODE_BUS: Metric("all-reduce bus bandwidth within the node", "GB/s"),
    BUS: Metric("all-reduce bus bandwidth across nodes", "GB/s", between_nodes=True),
    RDMA_RATE: Metric("rate of the node's active RDMA ports", "Gb/s", between_nodes=True),
    FORWARD: Metric("forward throughput", "TFLOP/s"),
    BACKWARD: Metric("backward throughput", "TFLOP/s"),
    TOKENS: Metric("training speed", "tokens/s", of_world=True),
    TRAINING: Metric("training throughput", "TFLOP/s", of_world=True),
    MATMUL_SHARE: Metric("training's share of the matrix rate", "%", of_world=True),
    STEP_SPREAD: Metric("spread of step times", "%", of_world=True, lower_is_better=True),
    SCALING: Metric("scaling efficiency", "%", between_nodes=True, of_world=True),
}
OF_THE_DEVICE = (MATMUL, MEMORY, *OF_A_LAYER)  # they stay with it, whichever slot it is in
OF_WORLD = tuple(name for name, metric in METRICS.items() if metric.of_world)


class Defect(str, Enum):
    UNREACHABLE = "unreachable"
    WRONG = "wrong"
    SLOW = "slow"


@dataclass(frozen=True)
class BadPaths:
    """What was amiss with the data that a rank got, or should have got, from these peers."""

    defect: Defect
    peers: tuple[int, ...]
    direct: bool = True  # point to point. Otherwise other ranks may have relayed it
    nodes_met: int = 0  # in a pair sweep that takes only some of the other nodes


@dataclass(frozen=True)
class Finding:
    """What a driver or a library says of a part."""

    text: str
    fatal: bool = False  # it fails the node. Otherwise it is a warning, and a caveat of the node
    of_nic: bool = False  # the part is one of the node's NICs, and not the rank's device
    part: str = ""  # its name, unless the text has that
    permanent: bool = False  # no reset mends it

    def __str__(self) -> str:
        return f"{self.part}: {self.text}" if self.part else self.text


@dataclass(frozen=True)
class Recurrence:
    """How often a failure showed when its test was repeated. The first time counts too."""

    failed: int
    tried: int

    @property
    def kind(self) -> str:
        return {1: "transient", self.tried: "persistent"}.get(self.failed, "intermittent")


@dataclass(frozen=True)
class Reading:
    rank: int
    figures: dict[str, float] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    paths: tuple[BadPaths, ...] = ()
    slow_below: float = 0.0  # a metric under this share of its peer group's fails the case
    like: str = ""  # what the peer group has in common
    if_slow: str = ""  # which part would explain it
    findings: tuple[Finding, ...] = ()
    ballot: Ballot | None = None


@dataclass(frozen=True)
class Curve:
    """Bus bandwidth by message size."""

    collective: str
    across_nodes: bool
    sizes: tuple[int, ...]  # bytes
    bandwidths: tuple[float, ...]  # GB/s

    @property
    def title(self) -> str:
        return f"{self.collective} {'across' if self.across_nodes else 'within'} nodes"

    def __add__(self, other: "Curve") -> "Curve":
        """A collective is as fast as its slowest rank."""
        slowest = tuple(map(min, self.bandwidths, other.bandwidths))
        return Curve(self.collective, self.across_nodes, self.sizes[: len(slowest)], slowest)


@dataclass(frozen=True)
class Steps:
    """The timed steps of training, as the first rank saw them."""

    seconds: tuple[float, ...]
    within_node: tuple[float, ...] = ()  # the seconds of the same work, in its node alone
    losses: tuple[float, ...] = ()


@dataclass(frozen=True)
class Measurements:
    readings: tuple[Reading, ...] = ()
    curve: Curve | None = None
    links: tuple[float, ...] = ()  # GB/s to each node, by its rank; 0 where none was measured
    caveats: tuple[str, ...] = ()  # what a pass of the case does not show
    modules: ModuleErrors | None = None
    steps: Steps | None = None

    def __add__(self, other: "Measurements") -> "Measurements":
        """Of one node's ranks together. A link counts as its slowest rail."""
        curve = combined([self.curve, other.curve])
        links = tuple(map(min, self.links, other.links)) or self.links or other.links
        caveats = tuple(dict.fromkeys(self.caveats + other.caveats))
        modules = combined([self.modules, other.modules])
        readings, steps = self.readings + other.readings, self.steps or other.steps
        return Measurements(readings, curve, links, caveats, modules, steps)

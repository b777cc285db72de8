"""What `meshproof history` shows. `Overview` is its JSON."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from meshproof.analysis.history.drift import Series
from meshproof.core.drift import Drift
from meshproof.core.results import NodeVerdict

LEAST_OFFENCES = 2


@dataclass(frozen=True)
class NodeSummary:
    name: str
    verdict: NodeVerdict
    tested: str  # when it got that verdict, or was last tested if it has none now
    runs: int  # without those that only carried its verdict over
    failures: int  # the runs that found it failed or suspect
    why: str  # unless it is qualified
    last_run: str  # which is later than `tested` if it did not clear a failure


@dataclass(frozen=True)
class Offender:
    """A node or a device that has failed more than once."""

    serial: str  # or UUID. Empty for a node
    nodes: tuple[str, ...]  # for a device, those that it was seen in
    failures: int
    last_failed: str


@dataclass(frozen=True)
class Swap:
    node: str
    seen: str  # when it first ran with the new devices
    removed: tuple[str, ...]  # serials or UUIDs
    added: tuple[str, ...]


@dataclass(frozen=True)
class NodeRun:
    run: str
    started: str
    verdict: NodeVerdict
    findings: tuple[str, ...]


@dataclass(frozen=True)
class Overview:
    nodes: tuple[NodeSummary, ...] = ()
    offenders: tuple[Offender, ...] = ()
    swaps: tuple[Swap, ...] = ()  # the latest first
    drifts: tuple[Drift, ...] = ()
    runs: tuple[NodeRun, ...] = ()  # if one node was asked for; the latest first


@dataclass(frozen=True)
class Trends:
    """What only the page shows."""

    recent: Mapping[str, Sequence[tuple[str, NodeVerdict]]]  # each node's last verdicts, dated
    series: Sequence[tuple[str, Series]]  # each with its device's name on its node
    medians: Mapping[tuple[str, str], Sequence[tuple[str, float]]]  # by metric and kind of test


def swaps(node: str, seen: Iterable[tuple[str, frozenset[str]]]) -> Iterator[Swap]:
    """From the devices that each run saw. One that used only some of them shows no swap."""
    every = sorted(seen, key=lambda each: each[0])
    most = max(len(devices) for _, devices in every)
    for (_, old), (when, new) in pairwise(each for each in every if len(each[1]) == most):
        if old != new:
            yield Swap(node, when, tuple(sorted(old - new)), tuple(sorted(new - old)))

"""`metrics.prom`: the verdicts and figures in Prometheus's text format.

All are gauges without timestamps, as a Pushgateway and node_exporter's textfile collector need.
No label holds a run's name or a message, since each new value would be a new series.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import Level, findings_of
from meshproof.analysis.last_test import last_tested
from meshproof.core.device_marks import mark_of
from meshproof.core.measurements import METRICS
from meshproof.core.results import GATE, NodeVerdict, Results, Status, Verdict
from meshproof.core.text import printable, shorten
from meshproof.core.times import unix_time
from meshproof.store.report_file import Report

if TYPE_CHECKING:
    from prometheus_client import Metric

RUN_VERDICT, RUN_STARTED = "meshproof_run_verdict", "meshproof_run_started_timestamp_seconds"
NODE_VERDICT, NODE_TESTED = "meshproof_node_verdict", "meshproof_node_tested_timestamp_seconds"
_RUN_CASES, _QUARANTINED = "meshproof_run_cases", "meshproof_node_quarantined"
_WARNINGS = "meshproof_node_warnings"
_BLAMED, _DRIFT = "meshproof_device_blamed", "meshproof_device_drift_ratio"

_BASE_UNITS = {
    "TFLOP/s": ("flops_per_second", 1e12),
    "GB/s": ("bytes_per_second", 1e9),
    "Gb/s": ("bytes_per_second", 1e9 / 8),
    "tokens/s": ("", 1),  # its name says it
    "%": ("ratio", 0.01),
}
_FIGURES = {
    n: f"meshproof_device_{n}_{_BASE_UNITS[m.unit][0]}".rstrip("_") for n, m in METRICS.items()
}
# A Pushgateway complains of groups whose texts differ, so these should not be reworded.
_HELP = {
    RUN_VERDICT: "1 for the verdict of the run.",
    RUN_STARTED: "When the run started.",
    _RUN_CASES: "The run's cases, by their status.",
    NODE_VERDICT: "1 for the verdict that holds for the node.",
    NODE_TESTED: "When the node's last test started, or 0 if none is known.",
    _WARNINGS: "The warnings about the node's parts, which do not fail it.",
    _QUARANTINED: "1 if meshproof keeps work off the node.",
    _BLAMED: "1 if evidence of its own speaks against the device.",
    _DRIFT: "The share of a figure that the device has lost over time, beyond its peers' loss.",
    **{_FIGURES[name]: f"The {metric.title}." for name, metric in METRICS.items()},
}
_LONGEST_LABEL = 253  # as a host's name


@dataclass
class Group:
    """The series of the run, or of one node. A push replaces them together."""

    key: dict[str, str]  # the labels that they all have
    verdict: str
    time: float  # of the test that gave the verdict
    series: dict[tuple[str, tuple[tuple[str, str], ...]], float] = field(default_factory=dict)

    def add(self, name: str, value: float, **labels: str) -> None:
        """Of ranks that share a device the lowest counts, since a series may not come twice."""
        key = name, tuple((self.key | {n: label(text) for n, text in labels.items()}).items())
        self.series[key] = min(value, self.series.get(key, value))


@dataclass(frozen=True)
class Collector:
    groups: Iterable[Group]

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import Metric

        families = {name: Metric(name, text, "gauge") for name, text in _HELP.items()}
        for group in self.groups:
            for (name, labels), value in group.series.items():
                families[name].add_sample(name, dict(labels), value)
        return (family for family in families.values() if family.samples)


def label(text: str) -> str:
    return shorten(printable(text), _LONGEST_LABEL)


def run_group(results: Results) -> Group:
    kinds = {
        "selftest": results.selftest,
        "qualify": results.of_fleet,
        GATE: results.launcher == GATE,
    }
    command = next((name for name, holds in kinds.items() if holds), "run")
    group = Group({"command": command}, results.verdict.value, unix_time(results.started))
    for verdict in Verdict:
        group.add(RUN_VERDICT, verdict is results.verdict, verdict=verdict.value)
    group.add(RUN_STARTED, group.time)
    for status in Status:
        count = sum(case.status is status for case in results.check_cases)
        group.add(_RUN_CASES, count, status=status.value)
    return group


def node_groups(results: Results) -> list[Group]:
    """None for a selftest, which says nothing of the hardware."""
    named = [node for node in results.nodes if not node.unnamed and not results.selftest]
    groups: dict[str, Group] = {}
    # Nodes of one name are one machine, and it has the gravest of their verdicts.
    for node in sorted(named, key=lambda node: node.verdict.gravity):
        group = Group({"node": label(node.name)}, node.verdict.value, last_tested(node, results))
        for verdict in NodeVerdict:
            group.add(NODE_VERDICT, verdict is node.verdict, verdict=verdict.value)
        group.add(NODE_TESTED, group.time)
        group.add(_WARNINGS, len(node.warnings))
        group.add(_QUARANTINED, node.quarantined)
        groups[label(node.name)] = group
    _add_devices(groups, results)
    return [groups[name] for name in dict.fromkeys(label(node.name) for node in named)]


def _add_devices(groups: dict[str, Group], results: Results) -> None:
    names, devices = DeviceNames(results.ranks), {}
    blamed = {n for each in findings_of(results) if each.level is Level.FAULT for n in each.ranks}
    for rank in results.ranks:
        if not (group := groups.get(label(rank.node))):
            continue
        device = {"device": names.number(rank.rank), "serial": mark_of(rank.facts)}
        devices[rank.node, names.local_ranks[rank.rank]] = device
        if rank.rank in blamed:
            group.add(_BLAMED, 1, **device)
        for name in METRICS.keys() & rank.figures.keys():
            value = rank.figures[name] * _BASE_UNITS[METRICS[name].unit][1]
            group.add(_FIGURES[name], float(f"{value:.12g}"), **device)
    for drift in results.drifts:  # its alert must also last through a night when the node is busy
        if group := groups.get(label(drift.node)):
            unseen = {"device": str(drift.local_rank), "serial": drift.serial}
            device = devices.get((drift.node, drift.local_rank), unseen)
            group.add(_DRIFT, drift.loss, metric=drift.metric, **device)


def render(results: Results) -> str:
    from prometheus_client import generate_latest  # or every command would load it

    return generate_latest(Collector([run_group(results), *node_groups(results)])).decode()


# A gate's node need not have the library, and still writes the other reports.
REPORT = Report(
    "metrics.prom", render, rb"# HELP meshproof_", lambda _: bool(find_spec("prometheus_client"))
)

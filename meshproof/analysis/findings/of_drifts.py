"""A warning for each device that is becoming slower, while it still passes."""

from collections.abc import Sequence

from meshproof.analysis import units
from meshproof.analysis.findings.finding import Finding, Level
from meshproof.core.drift import Drift
from meshproof.core.measurements import METRICS, Metric
from meshproof.core.results import Results


def findings(results: Results, found: Sequence[Finding]) -> list[Finding]:
    """Of each device's greatest loss, unless a graver finding names it already."""
    told, greatest = {finding.part for finding in found}, dict[str, Drift]()
    for drift in results.drifts:
        greatest.setdefault(f"{drift.node}, {drift.part}", drift)
    return [_finding(part, drift) for part, drift in greatest.items() if part not in told]


def _finding(part: str, drift: Drift) -> Finding:
    metric = METRICS.get(drift.metric, Metric(drift.metric, ""))
    what = f"has lost {drift.loss:.0%} of its {metric.title} since {drift.since[:10]}"
    look = "NIC and cable" if metric.between_nodes else "cooling and power"
    step = f"Check its {look} before it fails. meshproof history {drift.node} shows the trend."
    raw = f"from {units.amount(drift.before)} to {units.amount(drift.now)} {metric.unit}"
    return Finding(Level.WARNING, part, what, step, raw, (drift.node,))

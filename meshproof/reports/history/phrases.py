"""The words that the table and the page share."""

from meshproof.analysis import units
from meshproof.analysis.history.overview import NodeSummary, Offender, Overview, Swap
from meshproof.core.drift import Drift
from meshproof.core.measurements import METRICS
from meshproof.core.text import counted, one_line, some_of
from meshproof.reports.phrases import node_counts


def minute(time: str) -> str:
    return time[:16].replace("T", " ") or "never"


def totals(overview: Overview) -> str:
    told = node_counts(overview)
    if devices := len({(each.node, each.local_rank) for each in overview.drifts}):
        told += f"; {counted(devices, 'device')} losing speed"
    return counted(len(overview.nodes), "node") + f": {told}" * bool(told)


def why(node: NodeSummary) -> str:
    if node.why and node.last_run > node.tested:
        return f"not cleared on {node.last_run[:10]}: {one_line(node.why, 400)}"
    return one_line(node.why, 400)


def offender(each: Offender) -> tuple[str, str]:
    part = f"device {each.serial}, seen in {some_of(each.nodes)}" if each.serial else each.nodes[0]
    return part, f"failed in {each.failures} runs, last on {each.last_failed[:10]}"


def swap(each: Swap) -> tuple[str, str]:
    return each.node, f"{some_of(each.added)} in place of {some_of(each.removed)}, {each.seen[:10]}"


def drift(each: Drift) -> tuple[str, str]:
    metric = METRICS[each.metric]
    amounts = f"{units.amount(each.before)} to {units.amount(each.now)} {metric.unit}"
    lost = f"{metric.title} fell {each.loss:.0%} against its peers since {each.since[:10]}"
    return f"{each.node}, {each.part}", f"{lost} ({amounts})"


def lists(overview: Overview) -> dict[str, list[tuple[str, str]]]:
    """By heading, each part with what is said of it."""
    every = {
        "Drift": list(map(drift, overview.drifts)),
        "Repeat offenders": list(map(offender, overview.offenders)),
        "Swapped parts": list(map(swap, overview.swaps)),
    }
    return {heading: rows for heading, rows in every.items() if rows}

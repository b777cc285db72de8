"""`evidence.txt`: one node's evidence, to paste into a vendor's ticket."""

from collections.abc import Iterable, Mapping

from meshproof.analysis import units
from meshproof.core.measurements import METRICS
from meshproof.core.text import one_line
from meshproof.reports.one_node.evidence import Device, NodeEvidence

HEADING = "meshproof evidence: "
_LONGEST_LINE = 1400


def render(evidence: NodeEvidence, log_name: str) -> str:
    shared = _shared_facts(evidence.devices)
    parts = [
        f"{HEADING}{one_line(evidence.node)}, {evidence.verdict.value}",
        _list(evidence.findings),
        f"{evidence.command_does}\n\n    {one_line(evidence.command, 4000)}",
        _section("Details", _list(evidence.details)),
        _section("The test", _pairs(evidence.test)),
        _section("The machine", _pairs(shared | evidence.facts)),
        *(_section(one_line(each.name), _pairs(_own(each, shared))) for each in evidence.devices),
        _section("Health warnings", _list(evidence.warnings)),
        _section("Health rules", _pairs(evidence.health_rules)),
        f"What the node printed is in {log_name}." if log_name else "The logs were not at hand.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _shared_facts(devices: tuple[Device, ...]) -> dict[str, str]:
    if len(devices) < 2:
        return {}
    first = devices[0].facts
    return {n: v for n, v in first.items() if all(each.facts.get(n) == v for each in devices)}


def _own(device: Device, shared: Mapping[str, str]) -> dict[str, str]:
    figures = {
        METRICS[name].title: f"{units.amount(value)} {METRICS[name].unit}"
        for name, value in device.figures.items()
        if name in METRICS
    }
    return {n: v for n, v in device.facts.items() if n not in shared} | figures


def _section(title: str, body: str) -> str:
    return body and f"{title}\n{body}"


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"  {one_line(line, _LONGEST_LINE)}" for line in lines)


def _pairs(values: Mapping[str, str]) -> str:
    return _list(f"{name}: {value}" for name, value in values.items())

"""All that a run knows of one node. This is `evidence.json`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import Finding, findings_of
from meshproof.core.records import Scope
from meshproof.core.results import Case, Node, NodeVerdict, Rank, Results
from meshproof.reports import reproducers
from meshproof.reports.one_node import reproduction


@dataclass(frozen=True)
class Device:
    name: str
    facts: dict[str, str]  # its serial, its versions and its driver's readings
    figures: dict[str, float]


@dataclass(frozen=True)
class NodeEvidence:
    node: str
    verdict: NodeVerdict
    findings: tuple[str, ...]
    details: tuple[str, ...]  # the raw numbers behind them
    command_does: str
    command: str
    test: dict[str, str]  # when, and with what
    facts: dict[str, str]
    devices: tuple[Device, ...]
    warnings: tuple[str, ...]
    health_rules: dict[str, str]  # how each ended on this node


def scripts_of(results: Results, node: str) -> list[str]:
    """The first is of the node's first finding."""
    own = {rank.rank for rank in results.ranks if rank.node == node}
    first = next((each for each in findings_of(results) if node in each.nodes), None)
    cases = (
        replace(case, reproducers=tuple(each for each in case.reproducers if each.rank in own))
        for case in results.cases
    )
    found = reproducers.scripts(replace(results, cases=tuple(cases)))
    found.sort(key=lambda each: not (first and each.rank in first.ranks))
    return [each.script for each in found]


def of(results: Results, node: Node, has_script: bool) -> NodeEvidence:
    found = [each for each in findings_of(results) if node.name in each.nodes]
    ranks = [rank for rank in results.ranks if rank.node == node.name]
    names = DeviceNames(ranks)
    does, command = (
        reproduction.of_script(reproducers.file_name(0), ranks)
        if has_script
        else reproduction.of(results, found, ranks)
    )
    details = [*(each.evidence for each in found), *_failed_cases(found)]
    return NodeEvidence(
        node=node.name,
        verdict=node.verdict,
        findings=tuple(map(str, found)),
        details=tuple(filter(None, details if found else [node.why, node.caveat])),
        command_does=does,
        command=command,
        test=_test(results, node, ranks),
        facts=node.facts,
        devices=tuple(Device(names.on_node(r.rank), r.facts, r.figures) for r in ranks),
        warnings=node.warnings,
        health_rules=_health_rules(results, node),
    )


def _failed_cases(found: Sequence[Finding]) -> list[str]:
    cases = dict.fromkeys(case for each in found for case in each.cases)
    return [f"failed: {', '.join(cases)}"] if cases else []


def _test(results: Results, node: Node, ranks: Sequence[Rank]) -> dict[str, str]:
    """The verdict may be an earlier run's."""
    done = node.coverage
    every = {
        "run": node.run or results.run,
        "tested": node.tested or results.started * (node.run in ("", results.run)),
        "profile": done.profile if done else results.profile,
        "image": done.image if done else results.image,
        "image_digest": next((rank.image_digest for rank in ranks), ""),
        **{f"meshproof_{part}": version for part, version in results.versions.items()},
    }
    return {name: value for name, value in every.items() if value}


def _health_rules(results: Results, node: Node) -> dict[str, str]:
    if node.run != results.run:  # the cases say nothing of a node that they did not judge
        return {}
    return {c.id: _status_on(c, node) for c in results.cases if c.scope is Scope.HEALTH}


def _status_on(case: Case, node: Node) -> str:
    is_elsewhere = case.faulty_nodes and node.name not in case.faulty_nodes
    return "no fault here" if is_elsewhere else case.status.value

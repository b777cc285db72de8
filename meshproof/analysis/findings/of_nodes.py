"""Findings for the nodes that no suspect speaks of: bad ones, and those that were not tested."""

from collections.abc import Sequence
from dataclasses import replace

from meshproof.analysis.device_identity import holds
from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import problems, steps
from meshproof.analysis.findings.finding import Finding, Level
from meshproof.core.results import Node, NodeVerdict, Results, Verdict
from meshproof.core.text import some_of


def bad(results: Results, found: Sequence[Finding]) -> list[Finding]:
    """A single run's suspect nodes are all its nodes, and their case is the finding."""
    named = {name for finding in found for name in finding.nodes}
    proven = {name for finding in found if finding.level is Level.FAULT for name in finding.nodes}
    every = []
    for node in results.nodes:
        if node.verdict is NodeVerdict.FAILED and node.name not in proven:
            level, step = Level.FAULT, steps.MEND_THE_NODE.format(node=node.name)
        elif node.verdict is NodeVerdict.SUSPECT and results.of_fleet and node.name not in named:
            level, step = Level.SUSPECT, steps.to_settle(of_fleet=True)
        else:
            continue
        cases = tuple(case for failure in node.open_failures for case in failure.cases)
        what = node.why or node.verdict.value
        finding = Finding(level, node.name, what, step, nodes=(node.name,), cases=cases)
        every.append(_carried(finding, node, results) if level is Level.FAULT else finding)
    return every


def _carried(finding: Finding, node: Node, results: Results) -> Finding:
    """An earlier run's failure has no suspect once its device was swapped out, or in."""
    checks = some_of(dict.fromkeys(c for failure in node.open_failures for c in failure.checks), 3)
    if not node.carried_from or not checks:
        return finding
    own = [rank for rank in results.ranks if rank.node == node.name]
    faulty = [each for each in results.faulty_devices if each.failure in node.open_failures]
    ranks = tuple(rank.rank for rank in own if any(holds([rank], each) for each in faulty))
    what, part = f"failed {checks}", node.name
    if ranks:
        part, step = DeviceNames(own).of(*ranks), steps.TAKE_IT_OUT
    elif faulty:
        what, step = f"{what} with a device that it no longer shows", steps.KEEP_OUT
    else:
        step = steps.KEEP_OUT
    what, step = problems.dated(what, node.carried_from), step.format(node=node.name)
    return replace(finding, part=part, what=what, step=step, evidence=node.why, ranks=ranks)


def untested(results: Results, found: Sequence[Finding]) -> list[Finding]:
    """The verdict gives the cause, so these leave it out."""
    names = tuple(
        node.name
        for node in results.nodes
        if results.of_fleet and node.verdict is NodeVerdict.UNTESTED and not node.deferred
    )
    if names and not any(finding.level is Level.NO_PART for finding in found):
        return [Finding(Level.UNTESTED, some_of(names), "not tested", steps.TEST_THEM, nodes=names)]
    if results.verdict is Verdict.INCOMPLETE and not found:
        return [
            Finding(Level.UNTESTED, "The run", "incomplete, so it blames no part", steps.RUN_AGAIN)
        ]
    return []

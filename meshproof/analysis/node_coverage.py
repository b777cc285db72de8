"""Adds to each node's verdict in one run when it was earned, and with what."""

from collections.abc import Sequence
from dataclasses import replace

from meshproof.analysis import coverage
from meshproof.analysis.open_failures import RunFailures, waiver_caveat
from meshproof.core.coverage import Coverage
from meshproof.core.results import Node, NodeVerdict, Results

_NO_RUNNER = "without a runner's log, no --baseline was compared and no waiver was applied"


def with_coverage(
    results: Results, asked: Coverage | None, setup_caveats: Sequence[str]
) -> Results:
    """Only the runner knows what was `asked`, so without its log a pass covers nothing later."""
    results = replace(results, coverage=asked)
    failures, ranks = RunFailures(results), results.ranks_by_node()

    def covered(node: Node) -> Node:
        if node.verdict is NodeVerdict.UNTESTED:
            return node
        reached = asked and coverage.reached(asked, results, ranks.get(node.name, ()))
        node = replace(node, run=results.run, tested=results.started, coverage=reached)
        waived = tuple(failures.waived(node.name))
        if node.verdict is NodeVerdict.QUALIFIED:
            caveat, of_setup = waiver_caveat(waived), tuple(setup_caveats)
            return replace(node, open_failures=waived, caveat=caveat, setup_caveats=of_setup)
        failed = node.verdict is NodeVerdict.FAILED
        own = [failures.of(node.name)] if failed else failures.with_links(node.name)
        return replace(node, open_failures=(*own, *waived))

    return replace(results, nodes=tuple(map(covered, results.nodes)))


def of_saved_logs(results: Results) -> Results:
    """The nodes do not know all that their run was judged by."""
    if results.launcher:
        return results
    return replace(results, caveats=(*results.caveats, _NO_RUNNER))

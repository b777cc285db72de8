"""A fleet's nodes as plain lists for scripts: a name on each line, and nothing else."""

from collections.abc import Callable

from meshproof.analysis.fleet import previous
from meshproof.core.results import Node, NodeVerdict, Results
from meshproof.core.text import one_line
from meshproof.store.report_file import Report


def _list_of(
    file_name: str,
    belongs: Callable[[Node, Results], bool],
    applies_to: Callable[[Results], bool] = lambda results: results.has_node_lists,
) -> Report:
    def render(results: Results) -> str:
        listed = (node for node in results.nodes if belongs(node, results) and not node.unnamed)
        return "".join(f"{one_line(node.name)}\n" for node in listed)

    return Report(file_name, render, signature=None, applies_to=applies_to)


def _was_cleared(node: Node, results: Results) -> bool:
    """Any other node that is cordoned was so for reasons that this run knows nothing of."""
    was_bad = any(past.verdict.is_bad for past in node.history[-1:])
    return was_bad and node.verdict is NodeVerdict.QUALIFIED and previous.is_fresh(node, results)


REPORTS = (
    _list_of("good-nodes.txt", lambda node, _: node.verdict is NodeVerdict.QUALIFIED),
    _list_of("bad-nodes.txt", lambda node, _: node.verdict.is_bad),
    _list_of("untested-nodes.txt", lambda node, _: node.verdict is NodeVerdict.UNTESTED),
    _list_of("cleared-nodes.txt", _was_cleared, lambda results: results.of_fleet),
)

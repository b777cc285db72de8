"""A fleet's nodes as plain lists for scripts: a name on each line, and nothing else."""

from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import one_line
from meshproof.store.report_file import Report


def _list_of(file_name: str, *verdicts: NodeVerdict) -> Report:
    def render(results: Results) -> str:
        listed = (n for n in results.nodes if n.verdict in verdicts and not n.unnamed)
        return "".join(f"{one_line(node.name)}\n" for node in listed)

    return Report(file_name, render, signature=None, applies_to=lambda r: r.has_node_lists)


REPORTS = (
    _list_of("good-nodes.txt", NodeVerdict.QUALIFIED),
    _list_of("bad-nodes.txt", NodeVerdict.FAILED, NodeVerdict.SUSPECT),
    _list_of("untested-nodes.txt", NodeVerdict.UNTESTED),
)

"""A fleet's nodes as plain lists for scripts: a name on each line, and nothing else."""

from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import one_line
from meshproof.store.report_file import Report


def _list_of(file_name: str, *verdicts: NodeVerdict) -> Report:
    def render(results: Results) -> str:
        return "".join(f"{one_line(n.name)}\n" for n in results.nodes if n.verdict in verdicts)

    return Report(file_name, render, signature=None, applies_to=lambda results: results.of_fleet)


REPORTS = (
    _list_of("good-nodes.txt", NodeVerdict.QUALIFIED),
    _list_of("bad-nodes.txt", NodeVerdict.FAILED, NodeVerdict.SUSPECT),
    _list_of("untested-nodes.txt", NodeVerdict.UNTESTED),
)

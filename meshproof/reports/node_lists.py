"""A fleet's nodes as plain lists for scripts: a name on each line, and nothing else."""

from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import one_line

FILES = {
    "good-nodes.txt": (NodeVerdict.QUALIFIED,),
    "bad-nodes.txt": (NodeVerdict.FAILED, NodeVerdict.SUSPECT),
    "untested-nodes.txt": (NodeVerdict.UNTESTED,),
}
OF_FLEET = b'"of_fleet": true'  # in the results.json that they are written beside


def render(results: Results) -> dict[str, str]:
    return {
        file: "".join(f"{one_line(n.name)}\n" for n in results.nodes if n.verdict in verdicts)
        for file, verdicts in FILES.items()
    }

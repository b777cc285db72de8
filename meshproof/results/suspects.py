"""From failed cases and incidents to suspects, and a verdict for each node."""

from collections import defaultdict
from collections.abc import Sequence

from meshproof.results.incidents import Incident
from meshproof.results.model import Case, NodeVerdict, Suspect, SuspectKind, Verdict
from meshproof.text import counted, one_line


def suspects(
    cases: Sequence[Case], found: Sequence[Incident], names: Sequence[str], ranks_per_node: int
) -> list[Suspect]:
    listed = [
        Suspect(incident.kind, tuple(names[n] for n in incident.nodes), (), one_line(incident.why))
        for incident in found
        if incident.kind
    ]
    by_culprits: dict[tuple[int, ...], list[Case]] = defaultdict(list)
    for case in cases:
        if case.culprits and case.status.red:
            by_culprits[case.culprits].append(case)
    for ranks, (first, *others) in sorted(by_culprits.items(), key=lambda item: -len(item[1])):
        nodes = tuple(names[node] for node in _nodes_of(ranks, len(names), ranks_per_node))
        more = f", and {counted(len(others), 'more case')}" if others else ""
        listed.append(Suspect(SuspectKind.RANK, nodes, ranks, f"{first.id}: {first.message}{more}"))
    return listed


def node_verdicts(
    verdict: Verdict,
    cases: Sequence[Case],
    found: Sequence[Incident],
    node_count: int,
    ranks_per_node: int,
) -> list[NodeVerdict]:
    """Only a pass qualifies a node, and only evidence of its own fails one."""
    if verdict is not Verdict.FAIL:
        same = NodeVerdict.QUALIFIED if verdict is Verdict.PASS else NodeVerdict.UNTESTED
        return [same] * node_count
    failed = {node for i in found if i.kind is SuspectKind.NODE for node in i.nodes}
    suspect = {node for i in found if i.kind is SuspectKind.LINK for node in i.nodes}
    explained = bool(failed or suspect)
    for case in cases:
        if case.culprits and not case.relayed:
            failed.update(_nodes_of(case.culprits, node_count, ranks_per_node))
        elif case.relayed or (case.status.red and not explained):
            suspect.update(range(node_count))
    verdicts = dict.fromkeys(suspect, NodeVerdict.SUSPECT)
    verdicts.update(dict.fromkeys(failed, NodeVerdict.FAILED))
    return [verdicts.get(node, NodeVerdict.UNTESTED) for node in range(node_count)]


def _nodes_of(ranks: Sequence[int], node_count: int, ranks_per_node: int) -> list[int]:
    nodes = {rank // ranks_per_node for rank in ranks}
    return sorted(node for node in nodes if 0 <= node < node_count)

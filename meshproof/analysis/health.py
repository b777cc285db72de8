"""What drivers say of the nodes' parts: faults, warnings, and GPUs that never started."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis import waivers
from meshproof.analysis.metrics import readings
from meshproof.analysis.record_set import RecordSet
from meshproof.core.grouping import grouped
from meshproof.core.measurements import Finding
from meshproof.core.records import CaseEnded, DevicesUnusable, Scope, StartFailed, Waiver
from meshproof.core.results import Case, Node, Status
from meshproof.core.text import counted, name_ranks, one_line, some_of

DRIVER_CASE = "health::test_before_load[driver]"  # which a node fails if its GPUs do not start

_MOST_IN_A_MESSAGE = 4
_MOST_WARNINGS = 32  # of one node
_MOST_CAVEATS = 12
_LONGEST_FINDING = 300


def findings(parts: Iterable[CaseEnded]) -> list[tuple[int, Finding]]:
    """Every finding, with the rank that reported it."""
    return [(reading.rank, each) for reading in readings(parts) for each in reading.findings]


def describe(of_one_part: Sequence[Finding]) -> str:
    texts = dict.fromkeys(each.text for each in of_one_part)
    return str(replace(of_one_part[0], text="; ".join(texts)))


def with_findings(case: Case, parts: Sequence[CaseEnded]) -> Case:
    """A sensor speaks of its own part, however many others say the same."""
    every = findings(parts)
    case = replace(case, warned=any(not each.fatal for _, each in every))
    fatal = [(rank, each) for rank, each in every if each.fatal]
    if not fatal or case.status is not Status.FAILED:
        return case
    of_parts = grouped(((rank, each.of_nic), each) for rank, each in fatal)
    said = [describe(of) + f" (rank {rank})" * (not nic) for (rank, nic), of in of_parts.items()]
    more = [f"and {len(said) - _MOST_IN_A_MESSAGE} more"] * (len(said) > _MOST_IN_A_MESSAGE)
    message = one_line("; ".join([*said[:_MOST_IN_A_MESSAGE], *more]))
    culprits = tuple(sorted({rank for rank, each in fatal if not each.of_nic}))
    return replace(case, message=message, culprits=culprits, relayed=False)


def unusable(record_set: RecordSet) -> dict[int, tuple[tuple[int, ...], str]]:
    """For each node whose devices did not start: their ranks, if known, and the driver's words."""
    found: dict[int, tuple[tuple[int, ...], str]] = {
        node: ((), f"its accelerators cannot be used: {record.why}")
        for node, record in record_set.every(DevicesUnusable)
    }
    for node, start in record_set.every(StartFailed):
        if own := [outcome for outcome in start.outcomes if outcome.own]:
            ranks = tuple(sorted(rank for outcome in own for rank in outcome.ranks))
            found[node] = (
                ranks,
                f"the device of {name_ranks(ranks)} cannot be used: {own[0].message}",
            )
    return {node: each for node, each in found.items() if 0 <= node < record_set.node_count()}


def with_unusable(cases: Sequence[Case], record_set: RecordSet) -> list[Case]:
    if not (found := unusable(record_set)):
        return list(cases)
    names = record_set.node_names()
    failed = Case(
        DRIVER_CASE,
        Status.FAILED,
        message=one_line(found[min(found)][1]),
        culprits=tuple(rank for ranks, _ in found.values() for rank in ranks),
        detail="\n".join(one_line(f"{names[node]}: {why}") for node, (_, why) in found.items()),
        scope=Scope.HEALTH,
    )
    others = [case for case in cases if case.id != DRIVER_CASE]
    # A crash that came before is still the first thing that went wrong.
    at = max((n + 1 for n, case in enumerate(others) if case.status.is_failure), default=0)
    return [*others[:at], failed, *others[at:]]


def warnings(
    parts: Mapping[str, Sequence[CaseEnded]], per_node: int, granted: Sequence[Waiver], today: str
) -> dict[int, tuple[str, ...]]:
    """Each node's warnings. The waiver of a case also covers its warnings."""
    found: dict[int, dict[str, None]] = defaultdict(dict)
    for case_id, each_part in parts.items():
        if not waivers.holding(granted, case_id, today):
            for rank, finding in findings(each_part):
                if not finding.fatal:
                    found[rank // per_node][one_line(str(finding), _LONGEST_FINDING)] = None
    return {node: tuple(texts)[:_MOST_WARNINGS] for node, texts in found.items()}


def caveats(nodes: Sequence[Node]) -> Iterator[str]:
    """Each warning once, with its nodes. The rarest first, since those are the news."""
    names = grouped((warning, node.name) for node in nodes for warning in node.warnings)
    ordered = sorted(names.items(), key=lambda item: len(item[1]))
    for warning, alike in ordered[:_MOST_CAVEATS]:
        yield one_line(f"{some_of(alike, 3)}: {warning}")
    if rest := ordered[_MOST_CAVEATS:]:
        alike = list(dict.fromkeys(name for _, each in rest for name in each))
        yield f"{counted(len(rest), 'more warning')} of {some_of(alike)}"

"""A case for each `--expect`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from meshproof.analysis import metrics
from meshproof.analysis.record_set import RecordSet
from meshproof.core import expectations
from meshproof.core.expectations import DEVICES, Expectation
from meshproof.core.measurements import BUS, METRICS, PAIR
from meshproof.core.records import NodeStarted
from meshproof.core.results import Case, CaseKind, Rank, Status
from meshproof.core.text import name_ranks, one_line


def of_run(record_set: RecordSet, ranks: Sequence[Rank]) -> list[Case]:
    """Each by its worst repeat, which for an upper bound is the highest."""
    found = []
    for text in dict.fromkeys(t for _, each in record_set.every(NodeStarted) for t in each.expect):
        worst = metrics.with_readings(ranks, record_set, max if "<=" in text else min)
        found += cases([text], worst)
    return found


def cases(texts: Sequence[str], ranks: Sequence[Rank]) -> list[Case]:
    found = []
    for text in dict.fromkeys(texts):
        try:
            found.append(_judge(expectations.parse(text), ranks))
        except ValueError as error:  # from a later version's image
            found.append(Case(one_line(f"expect::{text}"), Status.NOT_RUN, message=str(error)))
    return [replace(case, kind=CaseKind.EXPECTATION) for case in found]


def _judge(expectation: Expectation, ranks: Sequence[Rank]) -> Case:
    name, values = one_line(f"expect::{expectation}"), _values(expectation, ranks)
    if missed := {rank: v for rank, v in values.items() if not expectation.holds_for(v)}:
        first = missed[min(missed)]
        shown = (
            f"{first:g} {METRICS[expectation.name].unit}" if expectation.name in METRICS else first
        )
        message = one_line(f"{expectation.name} is {shown} ({name_ranks(missed)})")
        # A ring is as slow as its slowest part, and two nodes share their one link.
        shared = expectation.name == BUS or (
            expectation.name == PAIR and len({r.node for r in ranks}) < 3
        )
        of_world = expectation.name in METRICS and METRICS[expectation.name].of_world
        named = () if shared or of_world or len(missed) == len(ranks) else tuple(missed)
        return Case(name, Status.FAILED, message=message, culprits=named, slow=of_world)
    if not ranks or len(values) < len(ranks):
        needs = "several nodes, and " if expectation.between_nodes else ""
        message = (
            f"{expectation.name} was not recorded on every rank: it takes {needs}a device "
            "that has it, and a profile and selection with the case that records it"
        )
        return Case(name, Status.NOT_RUN, message=message)
    return Case(name, Status.PASSED)


def _values(expectation: Expectation, ranks: Sequence[Rank]) -> dict[int, str | float]:
    if expectation.name == DEVICES:  # on the CPU, each rank counts as one
        used = {(r.node, r.rank if r.on_cpu else r.device) for r in ranks}
        counts = Counter(node for node, _ in used)
        return {rank.rank: counts[rank.node] for rank in ranks}
    if expectation.name in METRICS:
        return {r.rank: r.figures[expectation.name] for r in ranks if expectation.name in r.figures}
    return {r.rank: r.facts[expectation.name] for r in ranks if expectation.name in r.facts}

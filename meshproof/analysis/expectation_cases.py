"""A case for each `--expect`."""

from collections import Counter
from collections.abc import Sequence

from meshproof.core import expectations
from meshproof.core.expectations import DEVICES, Expectation
from meshproof.core.measurements import BUS, METRICS, PAIR
from meshproof.core.results import Case, Rank, Status
from meshproof.core.text import name_ranks, one_line

FAMILY = "expect"


def cases(demands: Sequence[str], ranks: Sequence[Rank]) -> list[Case]:
    found = []
    for text in dict.fromkeys(demands):
        try:
            found.append(_judge(expectations.parse(text), ranks))
        except ValueError as error:  # from a later version's image
            found.append(Case(one_line(f"{FAMILY}::{text}"), Status.NOT_RUN, message=str(error)))
    return found


def _judge(demand: Expectation, ranks: Sequence[Rank]) -> Case:
    name, values = one_line(f"{FAMILY}::{demand}"), _values(demand, ranks)
    if missed := {rank: v for rank, v in values.items() if not demand.holds_for(v)}:
        first = missed[min(missed)]
        shown = f"{first:g} {METRICS[demand.name].unit}" if demand.name in METRICS else first
        message = one_line(f"{demand.name} is {shown} ({name_ranks(missed)})")
        # A ring is as slow as its slowest part, and two nodes share their one link.
        shared = demand.name == BUS or (demand.name == PAIR and len({r.node for r in ranks}) < 3)
        named = () if shared or len(missed) == len(ranks) else tuple(missed)
        return Case(name, Status.FAILED, message=message, culprits=named)
    if not ranks or len(values) < len(ranks):
        needs = "several nodes, and " if demand.between_nodes else ""
        message = (
            f"{demand.name} was not recorded on every rank: it takes {needs}a device that has it, "
            "and a profile and selection with the case that records it"
        )
        return Case(name, Status.NOT_RUN, message=message)
    return Case(name, Status.PASSED)


def _values(demand: Expectation, ranks: Sequence[Rank]) -> dict[int, str | float]:
    if demand.name == DEVICES:  # on the CPU, each rank counts as one
        used = {(r.node, r.rank if r.device == "cpu" else r.device) for r in ranks}
        counts = Counter(node for node, _ in used)
        return {rank.rank: counts[rank.node] for rank in ranks}
    if demand.name in METRICS:
        return {r.rank: r.figures[demand.name] for r in ranks if demand.name in r.figures}
    return {r.rank: r.facts[demand.name] for r in ranks if demand.name in r.facts}

"""A history in the terminal: a line for each node, and then what needs a look."""

from collections.abc import Iterator

from meshproof.analysis.history.overview import Overview
from meshproof.reports.columns import aligned
from meshproof.reports.history import phrases

_MOST_LISTED = 20


def lines(overview: Overview) -> Iterator[str]:
    """Plain and unwrapped, so that `grep` finds a node's whole line."""
    rows = [
        (n.name, n.verdict.value, phrases.minute(n.tested), n.runs, n.failures, phrases.why(n))
        for n in overview.nodes
    ]
    yield from aligned([("node", "verdict", "tested (UTC)", "runs", "failures", ""), *rows])
    runs = [
        (phrases.minute(each.started), each.run, each.verdict.value, " ".join(each.findings))
        for each in overview.runs
    ]
    for heading, listed in ({"Runs": runs} | phrases.lists(overview)).items():
        if listed:
            yield from ("", heading)
            yield from (f"  {line}" for line in aligned(listed[:_MOST_LISTED]))
        if len(listed) > _MOST_LISTED:
            yield f"  and {len(listed) - _MOST_LISTED} more, in --json"
    yield from ("", phrases.totals(overview))

"""Verdicts that are kept on the nodes: which count in a run, and which a run may replace.

A label may be newer than the file of --previous, so a node keeps its open failures beside it.
"""

import contextlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from meshproof.analysis.fleet import previous
from meshproof.core.coverage import ANY_PASS_CLEARS
from meshproof.core.results import SCHEMA, Node, NodeVerdict, Results, Verdict
from meshproof.core.serialization import from_data, to_data


@dataclass(frozen=True)
class Label:
    verdict: str
    record: str = ""  # JSON. A label of the first release, or one set by hand, has none

    @classmethod
    def of_record(cls, record: str) -> "Label | None":
        """None unless it is the whole record of a bad node."""
        with contextlib.suppress(ValueError, RecursionError):
            if (node := from_data(Node, json.loads(record))).verdict.is_bad:
                return cls(node.verdict.value, record)
        return None


def label_of(node: Node) -> Label:
    why = node.carried_from.why if node.carried_from else node.why
    kept = to_data(replace(node, why=why))
    fields: tuple[str, ...] = ("name", "verdict", "why", "run", "tested", "open_failures")
    fields += ("tried",) * bool(node.tried)
    record = json.dumps({name: kept[name] for name in fields}, separators=(",", ":"))
    return Label(node.verdict.value, record)


def read(name: str, label: Label | None) -> Node | None:
    """A record counts only while the label says the same, so changing the label overrides it."""
    verdict = next((each for each in NodeVerdict if label and each.value == label.verdict), None)
    if not label or not verdict:
        return None
    with contextlib.suppress(ValueError, RecursionError):
        if (node := from_data(Node, json.loads(label.record))).verdict is verdict:
            return replace(node, name=name, coverage=None)
    unknown = (ANY_PASS_CLEARS,) if verdict.is_bad else ()
    return Node(name, verdict, why=f"its label says {verdict.value}", open_failures=unknown)


def _is_against(node: Node) -> bool:
    return node.verdict.is_bad or bool(node.open_failures)


def heeded(
    earlier: Results | None, labels: Mapping[str, Label], names: Iterable[str]
) -> Results | None:
    """The earlier results, with what the labels of these nodes hold against them."""
    known, news = previous.known(earlier), {}
    for name in names:
        stored, filed = read(name, labels.get(name)), known.get(name)
        if stored and _is_against(stored) and not (filed and _knows_of(filed, stored)):
            news[name] = _both(filed, stored) if filed else stored
    if not news:
        return earlier
    return previous.with_nodes(earlier or Results(SCHEMA, "", Verdict.FAIL, ""), news)


def _knows_of(filed: Node, stored: Node) -> bool:
    """Whether the file's verdict is the label's own, or was reached in the knowledge of it."""
    return previous.is_among(stored, (*filed.history, previous.as_earlier(filed)))


def _both(filed: Node, stored: Node) -> Node:
    """A bad verdict outweighs a pass, whichever is the newer."""
    other, counts = sorted((filed, stored), key=lambda each: (each.verdict.is_bad, each.tested))
    return replace(
        counts,
        facts=filed.facts,
        tried=max(filed.tried, stored.tried),
        coverage=counts.coverage if counts.verdict.is_bad else None,
        history=previous.remembered(filed.history, previous.as_earlier(other)),
        open_failures=tuple(dict.fromkeys((*filed.open_failures, *stored.open_failures))),
    )


def due(
    results: Results,
    ran: Collection[str],
    before: Mapping[str, Label] | None,
    now: Mapping[str, Label] | None,
) -> dict[str, Label]:
    """The labels to write, the bad ones first: a stale `qualified` does the most harm.

    `before` and `now` are those of the run's start and end, or None if they cannot be read."""
    found = {}
    for node in sorted(results.nodes, key=lambda node: node.verdict is NodeVerdict.QUALIFIED):
        name, fresh = node.name, previous.is_fresh(node, results)
        current = (now or {}).get(name)
        stored = read(name, current)
        if fresh and node.verdict.is_bad:
            may = True
            if stored and current != (before or {}).get(name):
                failures = dict.fromkeys((*stored.open_failures, *node.open_failures))
                node = replace(node, open_failures=tuple(failures))
        elif node.deferred and node.verdict is NodeVerdict.UNTESTED:
            may = False
        elif now is None:
            may = fresh
        elif not stored:
            may = bool(ran) or node.verdict is not NodeVerdict.UNTESTED
        elif current != (before or {}).get(name):  # another run has judged it meanwhile
            may = False
        elif node.verdict is NodeVerdict.UNTESTED:
            may = name in ran and not _is_against(stored)
        else:
            tried_since = stored.tested == node.tested and stored.tried < node.tried
            may = fresh or tried_since or "" < stored.tested < node.tested
        if may and (label := label_of(node)) != current:
            found[name] = label
    return found

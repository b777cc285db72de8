"""`results.json`, written and read."""

import json
from collections.abc import Iterator

from meshproof import __version__
from meshproof.analysis.baseline import comparison_line, verdict_of
from meshproof.core.errors import UsageError
from meshproof.core.results import (
    SCHEMA,
    CaseKind,
    NodeVerdict,
    Results,
    Status,
    Verdict,
    results_from,
)
from meshproof.core.serialization import to_data
from meshproof.core.text import one_line
from meshproof.store.report_file import Report

MOST_BYTES = 256 << 20


def render(results: Results) -> str:
    return json.dumps(to_data(results), indent=1) + "\n"


def parse(text: str | bytes, source: str) -> Results:
    try:
        data = json.loads(text)
        schema = data.get("schema") if isinstance(data, dict) else None
        if type(schema) is not int:
            raise ValueError("it names no schema")
        if schema > SCHEMA:
            raise UsageError(
                f"{source} has schema {schema}, and meshproof {__version__} reads up to "
                f"{SCHEMA}. Upgrade meshproof."
            )
        results = results_from(data)
    except UnicodeError:
        raise UsageError(f"{source} is cut short, or not Unicode. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not a whole results.json: {error}") from None
    if why := next(_contradictions(results), ""):
        raise UsageError(
            f"{source} contradicts itself: {one_line(why)}. Give the file as the run wrote it, "
            "or the run's logs."
        )
    return results


def _contradictions(results: Results) -> Iterator[str]:
    """Only those by which a run or a node would look better than it was."""
    if results.verdict is Verdict.PASS:
        yield from (f"it claims a pass, but {why}" for why in _against_a_pass(results))
    qualified = {node.name for node in results.nodes if node.verdict is NodeVerdict.QUALIFIED}
    due = {node.name: Status.SKIPPED for node in results.nodes if node.deferred}
    of_nodes = (case for case in results.cases if case.kind is CaseKind.NODE)
    against = {
        *(case.name for case in of_nodes if case.status is not due.get(case.name, Status.PASSED)),
        *(node.name for node in results.nodes if results.of_fleet and node.name not in qualified),
    }
    for name in sorted(qualified & against):
        yield f"{name} is both qualified and not"


def _against_a_pass(results: Results) -> Iterator[str]:
    stands = any(n.deferred and n.verdict is NodeVerdict.QUALIFIED for n in results.nodes)
    if not (results.count(Status.PASSED) or stands):
        yield "no case passed"
    for case in results.cases:
        if case.status.is_failure or case.status is Status.NOT_RUN:
            yield f"{case.id} is {case.status.value}"
    for node in results.nodes:
        untested = node.verdict is NodeVerdict.UNTESTED and not (results.selftest or node.deferred)
        if untested or node.verdict.is_bad:
            yield f"{node.name} is {node.verdict.value}"
    if results.problems and not results.of_fleet:  # where other jobs make up for a lost one
        yield f"it was cut short: {results.problems[0]}"
    if results.comparison and verdict_of(results.comparison) is not Verdict.PASS:
        yield comparison_line(results.comparison)


REPORT = Report("results.json", render, signature=rb'\{\s*"schema": ?\d+,\s*"run"')

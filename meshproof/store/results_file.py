"""`results.json`, written and read."""

import json

from meshproof import __version__
from meshproof.core.errors import UsageError
from meshproof.core.results import SCHEMA, Results, Status, Verdict, results_from
from meshproof.core.serialization import to_data
from meshproof.store.report_file import Report


def render(results: Results) -> str:
    return json.dumps(to_data(results), indent=1) + "\n"


def parse(text: str, source: str) -> Results:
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
        passes = results.count(Status.PASSED) and not results.count(Status.NOT_RUN)
        if results.verdict is Verdict.PASS and (
            not passes or any(case.status.is_failure for case in results.cases)
        ):
            raise ValueError("it claims a pass that its cases do not show")
        return results
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not a whole results.json: {error}") from None


REPORT = Report("results.json", render, signature=rb'\{\s*"schema": ?\d+,\s*"run"')

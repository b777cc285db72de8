"""`selftest.json`: the cases that caught each fault."""

import json

from meshproof.analysis.selftest import catches
from meshproof.core.results import Results
from meshproof.store.report_file import Report

_SIGNATURE = rb'\{\s*(\}|"[a-z0-9-]+": \[\s*(\]|"[^"]*::))'


def render(results: Results) -> str:
    return json.dumps(catches(results), indent=1) + "\n"


REPORT = Report(
    "selftest.json", render, signature=_SIGNATURE, applies_to=lambda results: results.selftest
)

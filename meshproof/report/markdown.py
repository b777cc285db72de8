"""`summary.md`, for a pull request or a CI job's summary."""

import re
from collections.abc import Sequence

from meshproof.report import wording
from meshproof.results import Results, Status
from meshproof.text import counted, one_line

_MOST_ROWS = 30


def render(results: Results) -> str:
    size = f"{counted(len(results.ranks), 'rank')} on {counted(len(results.nodes), 'node')}"
    suspects = [(wording.suspect_name(suspect), suspect.why) for suspect in results.suspects]
    cases = [
        (case.id, case.status.value, wording.cause(case, results))
        for case in sorted(results.cases, key=lambda case: not case.status.red)
        if case.status is not Status.PASSED
    ]
    parts = [
        f"## meshproof: {results.verdict.value.upper()}",
        _literal(wording.verdict_line(results)),
        f"Run {_literal(results.run)}, {size}.",
        _table(("suspect", "why"), suspects),
        _table(("case", "status", "why"), cases),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [heads, ["---"] * len(heads), *([*map(_literal, row)] for row in rows[:_MOST_ROWS])]
    rest = f"\n\n{len(rows) - _MOST_ROWS} more are in report.html." * (len(rows) > _MOST_ROWS)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + rest


def _literal(text: str) -> str:
    """Text that no renderer takes for markup, a link or a table's edge."""
    escaped = re.sub(r"[\\`*_\[\]<>|&!~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text, 1400))
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", escaped)

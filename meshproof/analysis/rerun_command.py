"""The command that repeats a case."""

import re
import shlex
from pathlib import PurePath

from meshproof.analysis.rerun_placement import placement
from meshproof.core.results import Case, CaseKind, Results, family_of
from meshproof.core.text import one_line

_KEYWORD = re.compile(r"[\w:+\-.\[\]\\/]+")  # what pytest's -k takes as one word
_LONGEST_COMMAND = 2000
_OF_ALL_CASES = ("--keyword=", "--marks=", "--seed=", "--expect=", "--baseline=", "--band=")
OF_REPEATS = ("--repeat=", "--duration=")


def keyword_of(case_id: str) -> str:
    """As much of the id as -k takes."""
    found = _KEYWORD.match(case_id)
    return found[0] if found else ""


def own_checks(case_id: str, results: Results) -> list[str]:
    """The run's `--checks` flags that the case may have come from. Any folder may hold it."""
    given = {part: PurePath(part.removeprefix("--checks=")) for part in results.command}
    return [
        part
        for part, path in given.items()
        if part.startswith("--checks=")
        and (path.suffix != ".py" or path.stem == family_of(case_id))
    ]


def rerun_command(case: Case, results: Results) -> str:
    """The command that runs one case again, or nothing if -k cannot choose it."""
    keyword = keyword_of(case.id)
    if not results.command or not keyword or case.kind is not CaseKind.CHECK:
        return ""
    if results.selftest or results.of_fleet:  # a fleet's case has its own job's in `detail`
        return ""
    seed = case.seed if case.seed is not None else results.seed
    # A fault that came in a later repeat may need the load before it.
    left_out = _OF_ALL_CASES if seed != results.seed else (*_OF_ALL_CASES, *OF_REPEATS)
    kept = (part for part in results.command if not part.startswith(left_out))
    seeded = [f"--seed={seed}"] if seed else []
    parts = [*kept, *placement(results), *seeded, "-k", keyword]
    short = [part for part in parts if not part.startswith("--node=")]
    if sum(map(len, parts)) > _LONGEST_COMMAND and short != parts:
        # A command that is cut in the middle, or has no --node, would run on other nodes.
        hint = " --node=...  # as in `command` of results.json"
        return one_line(shlex.join(short) + hint, 2 * _LONGEST_COMMAND)
    return one_line(shlex.join(parts), 2 * _LONGEST_COMMAND)

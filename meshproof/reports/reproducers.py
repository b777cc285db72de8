"""`reproduce-N.py`: for each device that lost a vote, a script to send to its vendor."""

from meshproof.core.results import Reproducer, Results
from meshproof.store.report_file import Report

_MOST_FILES = 16  # results.json holds the rest


def scripts(results: Results) -> list[Reproducer]:
    """Each rank's shortest comes first, so that one device's many findings crowd out no other's."""
    every = sorted(
        (r for case in results.cases for r in case.reproducers), key=lambda r: len(r.script)
    )
    firsts = {each.rank: each for each in reversed(every)}
    return list(dict.fromkeys([*(firsts[rank] for rank in sorted(firsts)), *every]))[:_MOST_FILES]


def file_name(number: int) -> str:
    return f"reproduce-{number + 1}.py"


def _report(number: int) -> Report:
    return Report(
        file_name(number),
        lambda results: scripts(results)[number].script,
        signature=rb"# A reproducer from meshproof",
        applies_to=lambda results: number < len(scripts(results)),
    )


REPORTS = tuple(map(_report, range(_MOST_FILES)))

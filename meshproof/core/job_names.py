"""What `qualify` calls each of its jobs: `r1-7` in `logs/`, and `RUN-r1-7` as a run."""

import re

PATTERN = r"r\d+-\d+(?:-\d+)?"


def of(round_number: int, number: int, refusals: int = 0) -> str:
    """A job that a quota has refused comes again under a new name."""
    again = f"-{refusals + 1}" if refusals else ""
    return f"r{round_number}-{number}{again}"


def run_of(fleet: str, job: str) -> str:
    return f"{fleet}-{job}"


def runs_of(fleet: str) -> str:
    """A pattern, without groups, for the runs of all the fleet's jobs."""
    return run_of(re.escape(fleet), PATTERN)


def with_its_jobs(run: str) -> str:
    """A pattern for a run and, if it is a fleet's, for the runs of its jobs."""
    return f"{re.escape(run)}|{runs_of(run)}"

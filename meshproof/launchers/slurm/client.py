"""Calls Slurm's commands. Their plain formats are the same in every version, unlike their JSON."""

import os
import re
import subprocess

from meshproof.core.errors import LaunchError
from meshproof.core.text import one_line
from meshproof.launchers.interface import Outage, QuotaFull

_SECONDS = 60
# These act as options, and would filter or reformat an answer, or change what sbatch does.
_DROPPED = re.compile(
    r"(SQUEUE|SINFO|SACCT|SCANCEL|SCONTROL|PET)_.*|SBATCH_(ARRAY_INX|CLUSTERS|WAIT|REQUEUE)"
    r"|SLURM_TIME_FORMAT"
)
_PASSING = re.compile(
    r"Unable to contact|timed out|temporarily|Zero Bytes|standby mode|Unexpected message"
    r"|Connection (refused|reset)|Communication \w+ failure|Transport endpoint"
)
_FULL = re.compile(r"(MaxSubmit|GrpSubmit)\w*Limit")


class Refused(LaunchError):
    """The command has answered, and the answer is no."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)}


def call(*command: str, stdin: str = "", with_errors: bool = False) -> str:
    """What the command prints. Raises LaunchError, in the command's own words."""
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(stdin),
            capture_output=True,
            env=environment(),
            timeout=_SECONDS,
            start_new_session=True,  # Ctrl-C is for the runner alone
        )
    except subprocess.TimeoutExpired:
        raise Outage(f"{command[0]} gave no answer in {_SECONDS} s") from None
    except FileNotFoundError:
        raise LaunchError(
            f"{command[0]} is not on PATH. Start meshproof on a login node, with Slurm's commands."
        ) from None
    except OSError as error:
        raise LaunchError(f"{command[0]} could not be started: {error.strerror}") from None
    output, errors = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
    if not done.returncode:
        return output + errors * with_errors
    said = "; ".join(filter(None, (errors or output).splitlines())) or f"code {done.returncode}"
    kind = QuotaFull if _FULL.search(said) else Outage if _PASSING.search(said) else Refused
    raise kind(one_line(said if said.startswith(command[0]) else f"{command[0]}: {said}"))


def rows(text: str, columns: int) -> list[list[str]]:
    """The last column may hold the separator, so free text belongs there."""
    split = (line.split("|", columns - 1) for line in text.splitlines())
    return [[cell.strip() for cell in row] for row in split if len(row) == columns]

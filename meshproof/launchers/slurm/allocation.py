"""The allocation that the runner is in, if salloc or sbatch has started it."""

import os
from dataclasses import dataclass

from meshproof.core import host_lists


@dataclass(frozen=True)
class Allocation:
    job: str
    nodes: tuple[str, ...]
    terms: dict[str, str]  # its partition, account and reservation


def current() -> Allocation | None:
    job, nodes = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NODELIST")
    if not (job and nodes):
        return None
    terms = ("partition", "account", "reservation")
    values = {term: os.environ.get(f"SLURM_JOB_{term.upper()}", "") for term in terms}
    return Allocation(job, expanded(nodes), values)


def expanded(host_list: str) -> tuple[str, ...]:
    """One that Slurm has printed."""
    return tuple(name for word in host_lists.words(host_list) for name in host_lists.expanded(word))

"""The allocation that the runner is in, if salloc or sbatch has started it."""

import os
import re
from dataclasses import dataclass

from meshproof.core import host_lists

_OF_THE_JOB = re.compile(r"SLURMD?_(?!CONF|JWT|CLUSTERS).*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")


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


def leave() -> None:
    """Forget it, so that new jobs neither become its steps nor inherit its size as options."""
    for name in list(os.environ) if current() else ():
        if _OF_THE_JOB.fullmatch(name):
            del os.environ[name]


def expanded(host_list: str) -> tuple[str, ...]:
    """One that Slurm has printed."""
    return tuple(host_lists.names(host_list))

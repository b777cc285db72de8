"""Jobs as squeue and sacct show them, and how to end one."""

import contextlib
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from meshproof.core.errors import LaunchError
from meshproof.launchers.slurm import client
from meshproof.launchers.slurm.allocation import expanded

_FIELDS = (
    *("JobID", "State", "exit_code", "RestartCnt", "PreemptTime", "NodeList"),
    *("Name", "WorkDir", "Reason"),
)
# Any other word, also one of a later version, is taken as under way.
_FINAL = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"),
)


@dataclass(frozen=True)
class Job:
    id: str
    state: str  # a flag such as COMPLETING is shown in its place
    reason: str = ""
    exit_code: int = 0
    restarts: int = 0
    preempted: bool = False  # also during its grace time
    nodes: tuple[str, ...] = ()
    name: str = ""
    workdir: Path = Path()

    @property
    def has_ended(self) -> bool:
        return self.state.partition(" ")[0] in _FINAL

    @property
    def is_ending(self) -> bool:
        return self.has_ended or self.state in ("COMPLETING", "STAGE_OUT")


def listed(*filters: str) -> list[Job]:
    """Also those that have ended, for as long as the controller remembers them."""
    fields = ":|,".join(_FIELDS) + ":"
    return parse(_unless_gone("squeue", "-ah", "--states=all", f"--Format={fields}", *filters))


def parse(text: str) -> list[Job]:
    return [
        Job(
            job,
            state,
            "" if reason == "None" else reason,
            _exit_code(status),
            int(restarts),
            preempted[:1].isdecimal(),
            expanded(nodes),
            name,
            Path(workdir),
        )
        for job, state, status, restarts, preempted, nodes, name, workdir, reason in client.rows(
            text, len(_FIELDS)
        )
        if restarts.isdecimal()
    ]


def _exit_code(shown: str) -> int:
    """Slurm 22.05 prints the status of `wait`, and later versions `CODE:SIGNAL`."""
    code, colon, _ = shown.partition(":")
    if not code.isdecimal():
        return 0
    return int(code) if colon else int(code) >> 8 & 0xFF


def accounted_state(job: str) -> str:
    """Empty where the site keeps no accounts. It may say who, as in `CANCELLED by 0`."""
    with contextlib.suppress(LaunchError):
        states = client.call("sacct", "-nPX", f"--jobs={job}", "--format=State").splitlines()
        return next(iter(states), "")
    return ""


def steps_named(job: str, name: str) -> list[str]:
    shown = _unless_gone("squeue", "-ah", "--steps", f"--jobs={job}", "--format=%i|%j")
    return [step for step, its_name in client.rows(shown, 2) if its_name == name]


def cancel(ids: Iterable[str], *how: str) -> None:
    """Slurm 22.05 calls a step's id invalid even as it delivers the signal."""
    if chosen := list(ids):
        _unless_gone("scancel", "--quiet", *how, *chosen)


def _unless_gone(*command: str) -> str:
    try:
        return client.call(*command)
    except client.Refused as error:
        if "Invalid job id" not in str(error):
            raise
        return ""


class Queue:
    """One squeue answers for all the jobs of a fleet, since Slurm asks that it be called seldom."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[str, Job | None] = {}
        self._asked_at = 0.0

    def job(self, job: str, not_before: float) -> Job | None:
        """As it was at `not_before` or later. None once the controller has forgotten it."""
        with self._lock:
            known = self._jobs.get(job)
            settled = job in self._jobs and (not known or known.has_ended)
            if job not in self._jobs or (self._asked_at < not_before and not settled):
                wanted = {
                    job,
                    *(i for i, each in self._jobs.items() if each and not each.has_ended),
                }
                asked_at = time.monotonic()
                found = {each.id: each for each in listed(f"--jobs={','.join(sorted(wanted))}")}
                self._jobs |= {each: found.get(each) for each in wanted}
                self._asked_at = asked_at
            return self._jobs[job]

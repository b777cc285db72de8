"""The user's runs, known by their jobs' names and their folders: for `attach` and `cleanup`."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from meshproof.core import job_names
from meshproof.core.errors import UsageError
from meshproof.core.text import some_of
from meshproof.launchers.interface import Leftover
from meshproof.launchers.slurm import client, job_folder, jobs, stored_settings
from meshproof.launchers.slurm.job_folder import JobFolder
from meshproof.launchers.slurm.jobs import Queue

_SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Submitted:
    folder: JobFolder
    stored: dict[str, Any]
    started: float


def every(workdir: Path) -> dict[JobFolder, bool]:
    """Each with whether it is under way. One whose job Slurm has forgotten is only in `workdir`."""
    found = {}
    for job in jobs.listed("--me"):
        if run := job_folder.run_of(job.name):
            folder = JobFolder(job.workdir, run, job.id)
            if not job.is_ending or folder.files():
                found[folder] = not job.is_ending
    queue, known = Queue(), {(folder.run, folder.job) for folder in found}
    for folder in JobFolder.all_in(workdir):
        if (folder.run, folder.job) not in known:
            ended = job_folder.ENDED in folder.files()
            held = None if ended else queue.job(folder.job, 0)
            found[folder] = bool(held and not held.is_ending)
    return found


def find(run: str) -> Submitted:
    known = every(Path.cwd())
    if not (folders := [folder for folder in known if folder.run == run]):
        others = some_of(folder.run for folder in known)
        hint = f"You have {others}." if others else "Call this in the folder where it was started."
        raise UsageError(f"there is no run {run} in Slurm's queue or in this folder. {hint}")
    folder = max(folders, key=lambda each: int(each.job))
    if script := folder.text(job_folder.NODE_SCRIPT):
        started = (folder.path / job_folder.NODE_SCRIPT).stat().st_mtime
    else:
        script = client.call("scontrol", "write", "batch_script", folder.job, "-")
        started = time.time()
    if not (stored := stored_settings.find(script)):
        raise UsageError(f"job {folder.job} has the name of run {run}, but not its script.")
    return Submitted(folder, stored, started)


def leftovers(run: str | None) -> list[Leftover]:
    """Of all runs, or of one, which may be a fleet's with its many."""
    wanted, queue = job_names.with_its_jobs(run) if run else ".*", Queue()
    return [
        Leftover(folder.run, under_way, partial(remove, folder, queue))
        for folder, under_way in every(Path.cwd()).items()
        if re.fullmatch(wanted, folder.run)
    ]


def remove(folder: JobFolder, queue: Queue, patience: float = 0) -> None:
    """End the run's own job, or its step of another. One that is ending gets `patience` first."""
    name = job_folder.job_name(folder.run)

    def job_is_over() -> bool:
        job = queue.job(folder.job, time.monotonic() - 0.1)
        return not job or job.has_ended

    def step_is_over() -> bool:
        return job_folder.ENDED in folder.files()

    job = queue.job(folder.job, 0)
    if job and job.name == name:
        if not _comes_about(job_is_over, patience):
            jobs.cancel([folder.job])
            _comes_about(job_is_over, _SECONDS_TO_STOP)
    elif job and not _comes_about(step_is_over, patience):
        # Without a signal, scancel kills a step's nodes before they can stop their ranks.
        steps = jobs.steps_named(folder.job, name)
        jobs.cancel(steps, "--signal=TERM")
        if steps and not _comes_about(step_is_over, _SECONDS_TO_STOP):
            jobs.cancel(steps)
    folder.remove()


def _comes_about(holds: Callable[[], bool], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.15
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(1.5 * pause, 1)
    return True

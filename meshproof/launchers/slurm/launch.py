"""Submits the job, or takes up one that is there, and removes it in the end."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading

from meshproof.core.errors import LaunchError
from meshproof.core.text import counted
from meshproof.launchers.command import follow_up
from meshproof.launchers.event_queue import EventQueue, ThreadedLaunch
from meshproof.launchers.events import Created, Progress, RunProblem
from meshproof.launchers.interface import Outage
from meshproof.launchers.slurm import client, job_folder, jobs, preflight, runs, script
from meshproof.launchers.slurm.job_folder import JobFolder
from meshproof.launchers.slurm.jobs import Queue
from meshproof.launchers.slurm.options import SlurmSettings
from meshproof.launchers.slurm.request import Request
from meshproof.launchers.slurm.runs import Submitted
from meshproof.launchers.slurm.tracker import Tracker

_SECONDS_TO_END = 5  # for a job whose nodes have all ended, so that it is not shown as cancelled


class SlurmLaunch(ThreadedLaunch):
    def __init__(
        self, settings: SlurmSettings, source: Request | Submitted, fleet: Queue | None = None
    ) -> None:
        """A `fleet` has looked at the nodes and at the runs that exist, for all of its jobs."""
        self._settings, self._source, self._fleet = settings, source, fleet
        if isinstance(source, Request):
            script.render(source)  # a path that cannot be mounted is wrong usage
        self._folder = source.folder if isinstance(source, Submitted) else None
        self._queue, self._event_queue = fleet or Queue(), EventQueue()
        self._stopping, self._submitting = threading.Event(), threading.Lock()
        self._unanswered: Request | None = None  # sbatch may have made its job all the same
        self._step: subprocess.Popen[bytes] | None = None
        self._tracker: Tracker | None = None

    def _work(self) -> None:
        put = self._event_queue.put
        if isinstance(self._source, Request):
            request = self._source if self._fleet else self._checked(self._source)
            with self._submitting:
                if self._stopping.is_set():
                    return
                job = self._start_step(request) if request.held else self._submit(request)
                self._folder = JobFolder(request.workdir, request.run, job)
            if not self._fleet:
                gpus = f", with {counted(request.gpus, 'GPU')} on each node" * bool(request.gpus)
                put(
                    Progress(
                        f"in the allocation of job {job}" if request.held else f"job {job}{gpus}"
                    )
                )
        elif (
            baseline := self._source.stored.get("baseline")
        ) and not self._settings.cases.baseline:
            put(RunProblem(f"the run's baseline {baseline} is gone, so nothing is compared"))
        assert self._folder
        put(Created())
        if not self._settings.launcher.detach:
            self._tracker = Tracker(self._settings, self._folder, self._queue, put)
            self._tracker.follow(self._stopping)

    def _checked(self, request: Request) -> Request:
        require_new_name(request, re.escape(request.run))
        request = request.informed()
        if not self._settings.launcher.skip_preflight:
            preflight.require(request)
        return request

    def _submit(self, request: Request) -> str:
        command = script.sbatch_command(request, "--parsable")
        try:
            answer = client.call(*command, stdin=script.render(request))
        except Outage:
            self._unanswered = request
            raise
        if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)):
            self._unanswered = request
            raise LaunchError(f"sbatch did not print a job's id, but: {answer}")
        return str(ids[-1])

    def _start_step(self, request: Request) -> str:
        assert request.held
        with tempfile.TemporaryFile() as file:
            file.write(os.fsencode(script.render(request)))
            file.seek(0)
            self._step = subprocess.Popen(
                ["/bin/bash", "-s"],
                stdin=file,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=client.environment(),
                start_new_session=True,  # srun would take Ctrl-C for itself
            )
        return request.held.job

    def stop(self) -> None:
        self._stopping.set()
        with self._submitting:
            if self._settings.launcher.keep:
                return
        try:
            if request := self._unanswered:
                for job in jobs.listed("--me", f"--name={job_folder.job_name(request.run)}"):
                    runs.remove(JobFolder(job.workdir, request.run, job.id), self._queue)
            if self._folder:
                done = self._tracker and self._tracker.saw_every_exit
                runs.remove(self._folder, self._queue, _SECONDS_TO_END if done else 0)
        finally:
            self._stop_step()

    def _stop_step(self) -> None:
        """An srun that still waits for its step is out of scancel's reach."""
        if self._step and self._folder:
            if self._step.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._step.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._step.wait(_SECONDS_TO_END)
            self._folder.remove()


def require_new_name(request: Request, pattern: str) -> None:
    """An earlier run's logs must never be read as this one's."""
    for folder in runs.every(request.workdir):
        if re.fullmatch(pattern, folder.run):
            attach = follow_up("attach", request.settings, folder.run)
            cleanup = follow_up("cleanup", request.settings, request.run)
            raise LaunchError(
                f"job {folder.job} is a run of this name. Choose another --name, "
                f"or use `{attach}` or `{cleanup}`."
            )

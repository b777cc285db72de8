"""Follows a job: passes on its nodes' lines, and says what Slurm did to it.

A node's end is the last line of its log. The job's state only explains a log that lacks one.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from meshproof.core.errors import LaunchError
from meshproof.core.records import NodeExited, NodePlaced
from meshproof.launchers.events import Behind, Event, Line, Progress, RunProblem, exited
from meshproof.launchers.interface import NodesTaken, Outage
from meshproof.launchers.slurm import explanations, inventory, job_folder, jobs
from meshproof.launchers.slurm.inventory import Node
from meshproof.launchers.slurm.job_folder import JobFolder, NodeLogs
from meshproof.launchers.slurm.jobs import Job, Queue
from meshproof.launchers.slurm.options import SlurmSettings

_FILES_A_SECOND = 1000
_LONGEST_PAUSE = 15  # between two questions to Slurm
_FILE_DELAY = 3  # until a shared folder shows what a node wrote last
_SECONDS_TO_COMPLETE = 15  # a job with a dead node stays COMPLETING for minutes
_SECONDS_TO_NOTICE = 90  # for Slurm to find that a silent node is dead
_IDLE_SECONDS = 90  # with --idle. A job that is last in line may start only by backfill
_GAVE_WAY = ("PREEMPTED", "SUSPENDED")
_NOT_STARTED, _SIGNALLED = (126, 127), range(129, 193)  # exit codes of the shell


class Tracker:
    def __init__(
        self, settings: SlurmSettings, folder: JobFolder, queue: Queue, put: Callable[[Event], None]
    ) -> None:
        self._settings, self._folder, self._queue, self._put = settings, folder, queue, put
        self._logs = NodeLogs(folder)
        self._names: tuple[str, ...] = ()
        self._files: set[str] = set()
        self._open = set(range(settings.world.nodes))  # whose end is yet to be told
        self._placed: set[int] = set()
        self._heard_at: dict[int, float] = {}
        self._since: dict[str, float] = {}
        self._began = self._news_at = time.monotonic()
        self._behind, self._said = False, ""

    @property
    def is_done(self) -> bool:
        return not self._open

    @property
    def saw_every_exit(self) -> bool:
        return len(self._logs.exit_codes) == self._settings.world.nodes

    def follow(self, stopping: threading.Event) -> None:
        """Raises LaunchError if the job does not start."""
        while not self.is_done and not stopping.wait(max(0.1, len(self._open) / _FILES_A_SECOND)):
            self.look()

    def look(self) -> None:
        self._read_logs()
        if self.is_done:
            return
        troubled = bool(self._signalled() or job_folder.ENDED in self._files)
        silent = self._are_silent()
        try:
            job = self._job(hurry=troubled or silent or "ending" in self._since)
            self._heed(job)
        except Outage as error:
            self._say(f"trying again: {error}")
            overdue = self._lasted("outage") > self._settings.limits.start_timeout
            if overdue and (troubled or not self._placed):
                raise
            self._hold(troubled)
            return
        self._since.pop("outage", None)
        self._hold(bool(self._open) and (troubled or job.is_ending or self._awaits_slurm(silent)))

    def _read_logs(self) -> None:
        files, codes = set(self._folder.files()), len(self._logs.exit_codes)
        new, self._files = files - self._files, files
        if job_folder.REQUEUED in new:
            self._put(RunProblem(f"Slurm requeued job {self._folder.job}. Start a new run."))
        if len(self._names) < self._settings.world.nodes and job_folder.NODES in files:
            self._names = tuple(self._folder.text(job_folder.NODES).split("\n")[:-1])
        for node in sorted(self._open):
            if job_folder.node_log(node) not in files:
                continue
            self._place(node)
            lines = self._logs.new_lines(node)
            if lines or node not in self._heard_at:
                self._heard_at[node] = time.monotonic()
            for line in lines:
                self._put(Line(node, line))
            code = self._logs.exit_codes.get(node)
            if code is not None and code not in _SIGNALLED:
                self._end(self._exited(node, code))
        if job_folder.ENDED in new or (codes < len(self._logs.exit_codes) and self._signalled()):
            self._news_at = time.monotonic()

    def _exited(self, node: int, code: int) -> NodeExited:
        if code not in _NOT_STARTED:
            return exited(node, code)
        program = "the image" if self._settings.launcher.image else "this Python environment"
        return NodeExited(node, f"could not start {program}, which every node must be able to run")

    def _signalled(self) -> list[int]:
        """Only Slurm can say whether it sent the signal."""
        return sorted(self._open & self._logs.exit_codes.keys())

    def _job(self, hurry: bool) -> Job:
        now = time.monotonic()
        pause = 1 if hurry else min(0.5 + (now - self._began) / 5, _LONGEST_PAUSE)
        if job := self._queue.job(self._folder.job, max(self._news_at, now - pause)):
            return job
        return Job(self._folder.job, "no longer known", nodes=self._names)

    def _heed(self, job: Job) -> None:
        is_own = job.name == job_folder.job_name(self._folder.run)
        if is_own and job.restarts and not job.has_ended:
            self._conclude(replace(job, state="REQUEUED"))
        elif job.state in ("SUSPENDED", "STOPPED"):
            self._conclude(job)  # once resumed, its nodes would blame each other for the pause
        elif job.is_ending or job.preempted or not job.name or job_folder.ENDED in self._files:
            slow = job.is_ending and not job.has_ended
            complete = job.has_ended and self._open <= self._logs.exit_codes.keys()
            if complete or self._lasted("ending") > (_SECONDS_TO_COMPLETE if slow else _FILE_DELAY):
                self._conclude(job)
        elif job.state == "RUNNING":
            self._heed_running(job)
        elif not self._placed:
            self._heed_waiting(job)

    def _heed_waiting(self, job: Job) -> None:
        waiting = explanations.waiting(job)
        if (fix := explanations.fix_if_hopeless(job)) is not None:
            raise LaunchError(f"{waiting}, and would never start. {fix}".strip())
        options, limits = self._settings.launcher, self._settings.limits
        hurried = "start_timeout" in limits.given and "queue_timeout" not in options.given
        limit = limits.start_timeout if hurried else options.queue_timeout
        if self._settings.fleet.idle and explanations.are_nodes_taken(job):
            patience = limit if "queue_timeout" in options.given else min(limit, _IDLE_SECONDS)
            if self._lasted("waiting") > patience:
                raise NodesTaken(f"gave way to other work: {waiting}")
        elif self._lasted("waiting") > limit:
            raise LaunchError(
                f"after {limit:g} s, {waiting}. Raise --queue-timeout, or ask for less."
            )
        if job.reason:
            self._say(waiting)

    def _heed_running(self, job: Job) -> None:
        for node in self._signalled():
            self._end(exited(node, self._logs.exit_codes[node]))
        if not (unstarted := self._open - self._heard_at.keys()):
            return
        log = self._folder.text(job_folder.SLURM_LOG)
        words, ended = explanations.own_words(log), explanations.ended_tasks(log)
        failed = [node for node in sorted(unstarted) if self._name(node) in ended]
        if failed and self._lasted("task failed") > _FILE_DELAY:
            for node in failed:
                why = words or ended[self._name(node)]
                self._end(NodeExited(node, f"could not start its task: {why}"))
        elif not self._placed and self._lasted("running") > self._settings.limits.start_timeout:
            unseen = f"{self._folder.path} has not appeared. {explanations.SHARE_THE_FOLDER}"
            why = words if self._files else unseen
            limit = self._settings.limits.start_timeout
            told = f"{explanations.waiting(job)}, and no node had started after {limit:g} s"
            raise LaunchError(": ".join(filter(None, [told, why])))
        elif words or job.reason:
            self._say(words or explanations.waiting(job))

    def _are_silent(self) -> bool:
        """A living node prints something twice in each silence timeout."""
        heard_at = max((self._heard_at.get(node, math.inf) for node in self._open), default=0)
        return time.monotonic() - heard_at > self._settings.limits.silence_timeout

    def _awaits_slurm(self, silent: bool) -> bool:
        """The peers of a dead node notice before Slurm does, which has the better words for it."""
        if not silent:
            self._since.pop("silent", None)
            return False
        if self._lasted("silent") < _SECONDS_TO_NOTICE:
            self._say(f"asking Slurm what has become of {self._name(min(self._open))}")
            return True
        if self._behind:  # the wait is over just now
            dead = {node.name: node for node in self._unfit(self._names) if node.is_dead}
            for node in sorted(self._open):
                if found := dead.get(self._name(node)):
                    self._end(NodeExited(node, f"is {found.condition} in Slurm", crashed=True))
        return False

    def _conclude(self, job: Job) -> None:
        self._read_logs()
        if self.is_done:
            return
        if job.preempted and not job.has_ended:
            job = replace(job, state="PREEMPTED")
        elif job.state != "RUNNING" and (not job.has_ended or job.state == "CANCELLED"):
            accounted = replace(job, state=jobs.accounted_state(job.id))
            job = accounted if accounted.has_ended else job
        self._names = self._names or job.nodes
        log, unfit = self._folder.text(job_folder.SLURM_LOG), self._unfit(self._names)
        why = explanations.ending(job, log, unfit, seen=bool(self._files))
        self._put(RunProblem(why))
        dead = explanations.failed_nodes(log) | {node.name for node in unfit if node.is_dead}
        for node in sorted(self._open):
            if self._name(node) in dead and node not in self._logs.exit_codes:
                self._end(NodeExited(node, f"was lost. {why}", crashed=True))
            else:
                stopped = NodeExited(node, f"was stopped with job {job.id}", removed=True)
                gave_way = job.preempted or job.state in _GAVE_WAY
                self._end(replace(stopped, preempted=gave_way and not dead))

    def _unfit(self, names: tuple[str, ...]) -> list[Node]:
        """Those that are out of service. A job whose Prolog has failed may have lost its nodes."""
        with contextlib.suppress(LaunchError):
            nodes = inventory.read(hidden_too=True).nodes.values()
            ours = set(names or self._settings.launcher.node)
            return [
                node
                for node in nodes
                if node.is_out_of_service
                and (node.name in ours if ours else "prolog" in node.reason.lower())
            ]
        return []

    def _name(self, node: int) -> str:
        return self._names[node] if node < len(self._names) else ""

    def _place(self, node: int) -> None:
        """Not before a node starts: from then on the runner expects to hear from it."""
        if node not in self._placed and self._name(node):
            self._placed.add(node)
            self._put(NodePlaced(node, self._name(node)))

    def _end(self, event: NodeExited) -> None:
        if len(self._placed) < len(self._names):
            for node in sorted(self._open):
                self._place(node)
        self._open.discard(event.node)
        self._put(event)

    def _lasted(self, condition: str) -> float:
        """Seconds since it was first asked about."""
        now = time.monotonic()
        return now - self._since.setdefault(condition, now)

    def _hold(self, behind: bool) -> None:
        if behind != self._behind:
            self._behind = behind
            self._put(Behind(behind))

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._put(Progress(text))

"""Runs a round's groups side by side: no node in two at once, and within the bounds."""

import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.config.settings import FleetSettings, Settings
from meshproof.core import expectations, job_names
from meshproof.core.options import declared
from meshproof.core.records import GroupFinished
from meshproof.launchers.interface import NodePool, NodesTaken, QuotaFull
from meshproof.qualify import planner
from meshproof.qualify.planner import Group
from meshproof.qualify.progress import Progress
from meshproof.run.interrupts import Interrupts
from meshproof.run.monitor import RunMonitor
from meshproof.run.recorder import Recorder, for_followed_nodes
from meshproof.store.folder import Folder

_TICK_SECONDS = 0.25
_MOST_REFUSALS = 5  # with nothing else running: a quota's count lags behind what was removed
_QUOTA_PAUSE = 2.0


@dataclass(frozen=True)
class _Job:
    round: int
    number: int
    group: Group
    refusals: int = 0

    @property
    def name(self) -> str:
        return job_names.of(self.round, self.number, self.refusals)


class Dispatcher:
    def __init__(
        self,
        run: str,
        pool: NodePool[Any],
        folder: Folder,
        progress: Progress,
        interrupts: Interrupts,
    ) -> None:
        self._run, self._pool, self._folder = run, pool, folder
        self._progress, self._interrupts = progress, interrupts
        self._most_jobs = planner.most_jobs(pool.settings.fleet)
        self.leftovers: list[str] = []  # why jobs could not be removed

    def run(
        self, number: int, groups: Sequence[Group], most_nodes: int | None
    ) -> Generator[tuple[GroupFinished, GroupRun], None, None]:
        """Each as it ends. However this ends, every job has been stopped by then."""
        with ThreadPoolExecutor(self._most_jobs) as pool:
            try:
                jobs = [_Job(number, index, group) for index, group in enumerate(groups, 1)]
                yield from self._see_through(pool, jobs, most_nodes)
            except BaseException:
                self._interrupts.call_off()
                raise

    def _see_through(
        self, pool: ThreadPoolExecutor, waiting: list[_Job], most_nodes: int | None
    ) -> Iterator[tuple[GroupFinished, GroupRun]]:
        running: dict[Future[tuple[GroupFinished, GroupRun, bool]], _Job] = {}
        at_once, refusals, resume_at = self._most_jobs, 0, 0.0
        while running or (waiting and not self._interrupts.signal):
            if not self._interrupts.signal and time.monotonic() >= resume_at:
                for job in _next_jobs(waiting, list(running.values()), at_once, most_nodes):
                    waiting.remove(job)
                    running[pool.submit(self._run_job, job)] = job
            if not running:
                time.sleep(_TICK_SECONDS)
            for ended in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
                job, now = running.pop(ended), time.monotonic()
                finished, group_run, over_quota = ended.result()
                # A quota that could not be read beforehand shows its size by refusing.
                refusals = refusals + (not running) if over_quota else 0
                if over_quota and refusals <= _MOST_REFUSALS:
                    waiting.insert(0, replace(job, refusals=job.refusals + 1))
                    at_once, resume_at = max(1, len(running)), now + _QUOTA_PAUSE
                    continue
                at_once = min(at_once + 1, self._most_jobs)
                yield finished, group_run

    def _run_job(self, job: _Job) -> tuple[GroupFinished, GroupRun, bool]:
        run, nodes = job_names.run_of(self._run, job.name), job.group.nodes
        settings = _for_group(self._pool.settings, job.group)
        recorder = Recorder(run, settings, self._folder.of_group(job.name), self._progress)
        monitor = RunMonitor(settings.world.nodes, settings.limits, recorder, self._interrupts)
        try:
            end = monitor.attempt(
                lambda: self._pool.launch(for_followed_nodes(settings), run, nodes)
            )
            recorder.finish(replace(end, nodes_taken=isinstance(monitor.error, NodesTaken)))
        finally:
            if left := monitor.stop():
                self.leftovers.append(str(left))
        finished = GroupFinished(
            run, job.round, nodes, recorder.record_set.record_count(), job.group.timed
        )
        over_quota = isinstance(monitor.error, QuotaFull)
        return finished, GroupRun.of(finished, recorder.record_set), over_quota


def _next_jobs(
    waiting: Sequence[_Job], running: Sequence[_Job], most_jobs: int, most_nodes: int | None
) -> list[_Job]:
    taken = {name for job in running for name in job.group.nodes}
    chosen: list[_Job] = []
    for job in waiting:
        if len(running) + len(chosen) >= most_jobs:
            break
        fits = not most_nodes or not taken or len(taken) + len(job.group.nodes) <= most_nodes
        if fits and taken.isdisjoint(job.group.nodes):
            chosen.append(job)
            taken.update(job.group.nodes)
    return chosen


def _for_group(settings: Settings, group: Group) -> Settings:
    """Those of a plain run. A node alone is not held to what it takes two to measure."""
    cases, alone = settings.cases, len(group.nodes) == 1
    expect = [e for e in cases.expect if not (alone and expectations.parse(e).between_nodes)]
    duration = cases.duration if group.timed else None
    named = group.nodes if "node" in declared(settings.launcher) else ()
    return replace(settings, fleet=FleetSettings(idle=settings.fleet.idle)).updated(
        nodes=len(group.nodes), node=named, expect=tuple(expect), duration=duration, baseline=None
    )

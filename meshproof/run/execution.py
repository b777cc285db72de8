"""One run: start the nodes, keep what they print, aggregate it, report, and clean up."""

import contextlib
import secrets
import shlex
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING

from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.fleet import previous
from meshproof.config.settings import OutputSettings, Settings
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import End
from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import some_of
from meshproof.launchers.command import follow_up
from meshproof.launchers.interface import Launch, Launcher
from meshproof.launchers.registry import LAUNCHERS, offering
from meshproof.reports import html
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.run.interrupts import Interrupts
from meshproof.run.metrics_push import push_metrics
from meshproof.run.monitor import RunMonitor
from meshproof.run.recorder import Recorder, for_followed_nodes
from meshproof.store.baseline import load_baseline
from meshproof.store.folder import Folder

if TYPE_CHECKING:
    from meshproof.store.history import History


def run_name(output: OutputSettings) -> str:
    return output.name or f"mp-{datetime.now(timezone.utc):%Y%m%d}-{secrets.token_hex(3)}"


def run(settings: Settings, terminal: Terminal) -> Results:
    """Raises UsageError if nothing could be started. Otherwise it always writes the reports."""
    name, launcher = run_name(settings.output), LAUNCHERS[settings.world.on]
    for_nodes = for_followed_nodes(settings)
    return _Run(settings, name, terminal).see_through(lambda: launcher.launch(for_nodes, name))


def detach(settings: Settings, terminal: Terminal) -> Results | None:
    """Only submit. There are results only if that fails."""
    name, launcher = run_name(settings.output), LAUNCHERS[settings.world.on]
    return _Run(settings, name, terminal).submit(lambda: launcher.launch(settings, name))


def attach(own: Settings, name: str, terminal: Terminal) -> Results:
    """Finish a run on a cluster. If there is none of that name, `--out` is left as it is."""
    launcher = offering(Launcher.attach, own.world.on, "no run outlives its runner")
    try:
        found = launcher.attach(own, name)
    except LaunchError as error:
        return _Run(own, name, terminal).give_up(error)
    return _Run(found.settings, name, terminal).see_through(found.launch, found.started)


class _Run:
    def __init__(self, settings: Settings, name: str, terminal: Terminal) -> None:
        self._settings, self._name, self._terminal = settings, name, terminal
        self._folder = Folder(settings.output.out, REPORTS)
        try:
            self._baseline = load_baseline(settings.cases.baseline)
        except UsageError:
            self._folder.clear_alone([settings.cases.baseline])
            raise
        path = settings.output.history
        self._history = _prepared(path) if path else None
        self._recorder = Recorder(name, settings, self._folder, terminal)
        self._interrupts = Interrupts()
        self._monitor = RunMonitor(
            settings.world.nodes, settings.limits, self._recorder, self._interrupts, html.compiled
        )

    def see_through(self, make: Callable[[], Launch], started: float | None = None) -> Results:
        with self._folder.held(), self._interrupts:
            return self._conclude(self._attempt(make, started))

    def submit(self, make: Callable[[], Launch]) -> Results | None:
        with self._folder.held(), self._interrupts:
            end = self._attempt(make, None, follow=False)
            if end.problem:
                return self._conclude(end)
        self._terminal.progress(f"submitted. For its reports: {self._next('attach')}")
        return None

    def give_up(self, error: LaunchError) -> Results:
        with self._folder.held():
            self._folder.clear()
            return self._conclude(End(str(error)))

    def _attempt(
        self, make: Callable[[], Launch], started: float | None, follow: bool = True
    ) -> End:
        self._folder.clear(unless_it_holds=[self._settings.cases.baseline])

        def make_and_clear() -> Launch:
            launch = make()  # wrong usage must not cost the baseline
            self._folder.clear()
            return launch

        try:
            return self._monitor.attempt(make_and_clear, started, follow)
        except BaseException:
            self._stop()
            raise

    def _conclude(self, end: End) -> Results:
        try:
            if not self._recorder.has_begun:
                self._folder.clear()
            if self._goes_on:
                how = self._next("attach")
                end = replace(end, problem=f"{end.problem}. To finish the run: {how}")
            self._recorder.add_digests_of(self._baseline)
            # A run that goes on is kept by the `attach` that finishes it.
            history = None if self._goes_on else self._history
            self._recorder.finish(end, aggregate, self._baseline, history)
            results = aggregate(self._recorder.record_set)
            self._folder.write(results)
        finally:
            self._stop()
        if history:
            self._warn_of_open_failures(history, results)
        push_metrics(results, self._settings.output.push_metrics, self._terminal)
        self._terminal.conclude(results, self._folder.path)
        return results

    def _warn_of_open_failures(self, history: "History", results: Results) -> None:
        """The verdict is that of this run alone, and must not be taken for the node's."""
        passed = {node.name for node in results.nodes if node.verdict is NodeVerdict.QUALIFIED}
        with contextlib.suppress(UsageError):  # the results have said so
            nodes = previous.known(history.earlier() if passed else None).values()
            if bad := [node.name for node in nodes if node.name in passed and node.verdict.is_bad]:
                how = shlex.join(["meshproof", "history", bad[0], f"--history={history.path}"])
                self._terminal.warn(
                    f"this test does not clear an earlier failure of {some_of(bad)}. See: {how}"
                )

    @property
    def _goes_on(self) -> bool:
        """A dropped ssh session must not cost a run that can do without its runner."""
        launcher = type(LAUNCHERS[self._settings.world.on])
        under_way = self._recorder.created and not self._recorder.exited
        return self._interrupts.hung_up and under_way and launcher.attach is not Launcher.attach

    def _stop(self) -> None:
        if self._goes_on:
            return
        if left := self._monitor.stop():
            self._terminal.warn(f"{left}. To remove what is left: {self._next('cleanup')}")
        elif self._settings.launcher.keep and self._recorder.created:
            self._terminal.progress(f"the run is kept. To remove it: {self._next('cleanup')}")

    def _next(self, command: str) -> str:
        told = follow_up(command, self._settings, self._name)
        if command == "attach" and self._history:
            told += " " + shlex.quote(f"--history={self._history.path.absolute()}")
        return told


def _prepared(path: Path) -> "History":
    from meshproof.store.history import History  # few runs need SQLite

    history = History(path)
    history.prepare()
    return history

"""One run: start the nodes, keep what they print, fold it, report, and clean up."""

import secrets
from collections.abc import Callable
from datetime import datetime, timezone

from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.compare import compare
from meshproof.config.settings import Settings
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import End
from meshproof.core.results import Results
from meshproof.launchers import Launcher, make_launcher
from meshproof.launchers.command import follow_up
from meshproof.reports import html
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.run.interrupts import Interrupts
from meshproof.run.monitor import RunMonitor
from meshproof.run.recorder import Recorder
from meshproof.store.baseline import load_baseline
from meshproof.store.folder import Folder


def new_run_name() -> str:
    return f"mp-{datetime.now(timezone.utc):%Y%m%d}-{secrets.token_hex(3)}"


def run(settings: Settings, terminal: Terminal) -> Results:
    """Raises UsageError if nothing could be started. Otherwise it always writes the reports."""
    name = settings.name or new_run_name()
    return _Run(settings, name, terminal).see_through(lambda: make_launcher(settings, name))


def detach(settings: Settings, terminal: Terminal) -> Results | None:
    """Only submit. There are results only if that fails."""
    name = settings.name or new_run_name()
    return _Run(settings, name, terminal).submit(lambda: make_launcher(settings, name))


def attach(own: Settings, name: str, terminal: Terminal) -> Results:
    """Finish a run on a cluster. If there is none of that name, `--out` is left as it is."""
    from meshproof.launchers.kubernetes import runs
    from meshproof.launchers.kubernetes.cluster import Cluster
    from meshproof.launchers.kubernetes.launcher import KubernetesLauncher

    try:
        found = runs.find(Cluster(own.context, own.namespace), name)
    except LaunchError as error:
        return _Run(own, name, terminal).give_up(error)
    settings = found.settings(own)
    return _Run(settings, name, terminal).see_through(
        lambda: KubernetesLauncher(settings, name, found), started=found.created
    )


class _Run:
    def __init__(self, settings: Settings, name: str, terminal: Terminal) -> None:
        self._settings, self._name, self._terminal = settings, name, terminal
        self._folder = Folder(settings.out, REPORTS)
        try:
            self._baseline = load_baseline(settings.baseline)
        except UsageError:
            self._folder.clear(unless_it_holds=[settings.baseline])
            raise
        self._recorder = Recorder(name, settings, self._folder, terminal)
        self._interrupts = Interrupts()
        self._monitor = RunMonitor(settings, self._recorder, self._interrupts, html.compiled)

    def see_through(self, make: Callable[[], Launcher], started: float | None = None) -> Results:
        with self._interrupts:
            return self._conclude(self._attempt(make, started))

    def submit(self, make: Callable[[], Launcher]) -> Results | None:
        with self._interrupts:
            end = self._attempt(make, None, follow=False)
            if end.problem:
                return self._conclude(end)
        self._terminal.progress(f"submitted. For its reports: {self._next('attach')}")
        return None

    def give_up(self, error: LaunchError) -> Results:
        self._folder.clear()
        return self._conclude(End(str(error)))

    def _attempt(
        self, make: Callable[[], Launcher], started: float | None, follow: bool = True
    ) -> End:
        self._folder.clear(unless_it_holds=[self._settings.baseline])

        def make_and_clear() -> Launcher:
            launcher = make()  # wrong usage must not cost the baseline
            self._folder.clear()
            return launcher

        try:
            return self._monitor.attempt(make_and_clear, started, follow)
        except BaseException:
            self._stop()
            raise

    def _conclude(self, end: End) -> Results:
        try:
            if not self._recorder.has_begun:
                self._folder.clear()
            old = self._baseline
            self._recorder.finish(end, (lambda new: compare(old, aggregate(new))) if old else None)
            results = aggregate(self._recorder.record_set)
            self._folder.write(results)
        finally:
            self._stop()
        self._terminal.conclude(results, self._folder.path)
        return results

    def _stop(self) -> None:
        if left := self._monitor.stop():
            self._terminal.warn(f"{left}. To remove what is left: {self._next('cleanup')}")
        elif self._settings.keep and self._recorder.created:
            self._terminal.progress(f"the pods are kept. To remove them: {self._next('cleanup')}")

    def _next(self, command: str) -> str:
        return follow_up(command, self._settings, self._name)

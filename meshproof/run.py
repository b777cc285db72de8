"""One run: start the nodes, keep what they print, fold it, report, and clean up."""

import secrets
import time
from collections.abc import Callable
from datetime import datetime, timezone

from meshproof.errors import LaunchError, UsageError
from meshproof.interrupts import Interrupted, Interrupts
from meshproof.launch import Launcher, Outage, make_launcher
from meshproof.launch.command import follow_up
from meshproof.recorder import Recorder
from meshproof.records import Absent, End, Lost, Probe, Setup
from meshproof.report.folder import Folder
from meshproof.report.terminal import Terminal
from meshproof.results import Ledger, Results, fold
from meshproof.settings import Settings
from meshproof.text import some_of

_POLL_SECONDS = 0.5
_SECONDS_TO_CLEAN_UP = 60  # through an outage, unless a signal says to hurry
# In silence timeouts. A living node prints something at least twice in each.
_WAIT_FOR_STRAGGLERS = 1.5
_WAIT_FOR_ANYONE = 6


def new_run_name() -> str:
    return f"mp-{datetime.now(timezone.utc):%Y%m%d}-{secrets.token_hex(3)}"


def run(settings: Settings, terminal: Terminal) -> Results:
    """Raises UsageError if nothing could be started. Otherwise it always writes the reports."""
    if settings.detach:
        raise UsageError("only `meshproof run` takes --detach.")
    name = settings.name or new_run_name()
    return _Run(settings, name, terminal).see_through(lambda: make_launcher(settings, name))


def detach(settings: Settings, terminal: Terminal) -> Results | None:
    """Only submit. There are results only if that fails."""
    name = settings.name or new_run_name()
    return _Run(settings, name, terminal).submit(lambda: make_launcher(settings, name))


def attach(own: Settings, name: str, terminal: Terminal) -> Results:
    """Finish a run on a cluster. If there is none of that name, `--out` is left as it is."""
    from meshproof.launch.kubernetes import runs
    from meshproof.launch.kubernetes.cluster import Cluster
    from meshproof.launch.kubernetes.launcher import KubernetesLauncher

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
        self._folder = Folder(settings.out)
        self._recorder = Recorder(name, settings, self._folder, terminal)
        self._interrupts = Interrupts()
        self._launcher: Launcher | None = None

    def see_through(self, make: Callable[[], Launcher], started: float | None = None) -> Results:
        with self._interrupts:
            return self._conclude(self._attempt(make, started, self._follow))

    def submit(self, make: Callable[[], Launcher]) -> Results | None:
        with self._interrupts:
            end = self._attempt(make, None, self._await_creation)
            if end.problem:
                return self._conclude(end)
        self._terminal.progress(f"submitted. For its reports: {self._next('attach')}")
        return None

    def give_up(self, error: LaunchError) -> Results:
        self._folder.clear()
        return self._conclude(End(str(error)))

    def _attempt(
        self, make: Callable[[], Launcher], started: float | None, wait: Callable[[], None]
    ) -> End:
        self._folder.clear()
        try:
            with self._interrupts.allowed():
                self._launcher = make()
            self._recorder.begin(started)
            with self._interrupts.allowed():
                self._launcher.start()
            wait()
        except LaunchError as error:
            return End(str(error))
        except Interrupted:
            signal = self._interrupts.signal
            assert signal
            return End(f"interrupted by {signal.name}", told_to_stop=True, signal=signal.value)
        except BaseException:
            self._stop()
            raise
        return End()

    def _conclude(self, end: End) -> Results:
        try:
            self._recorder.finish(end)
            results = fold(self._recorder.ledger)
            self._folder.write(results)
        finally:
            self._stop()
        self._terminal.conclude(results, self._folder.path)
        return results

    def _stop(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
        while self._launcher:
            try:
                self._launcher.stop()
                break
            except LaunchError as error:
                hurried = self._interrupts.signal or time.monotonic() > deadline
                if hurried or not isinstance(error, Outage):
                    self._terminal.warn(f"{error}. To remove what is left: {self._next('cleanup')}")
                    return
                time.sleep(_POLL_SECONDS)
        if self._settings.keep and self._recorder.created:
            self._terminal.progress(f"the pods are kept. To remove them: {self._next('cleanup')}")

    def _next(self, command: str) -> str:
        return follow_up(command, self._settings, self._name)

    def _take_events(self) -> None:
        assert self._launcher
        with self._interrupts.allowed():
            events = self._launcher.poll(_POLL_SECONDS)
        for event in events:
            self._recorder.take(event)

    def _await_creation(self) -> None:
        while not self._recorder.created:
            self._take_events()

    def _follow(self) -> None:
        """Take events until each node has exited, or those that have not are given up."""
        recorder, ledger = self._recorder, self._recorder.ledger
        silence = self._settings.silence_timeout
        first_end = blind_until = 0.0
        next_look = time.monotonic() + _POLL_SECONDS
        doomed = False
        while len(recorder.exited) < self._settings.nodes and not ledger.unreadable:
            now = time.monotonic()
            if recorder.behind:
                blind_until, doomed = now, False
            elif now > next_look:
                next_look, was_doomed = now + _POLL_SECONDS, doomed
                doomed = any(_left_before_meeting(node, ledger) for node in recorder.exited)
                if doomed and was_doomed:  # twice, for the nodes that end alike at the same time
                    return  # the others would wait out the start timeout for it
                if recorder.exited or ledger.any(End):
                    first_end = first_end or now
                quiet = now - max(first_end, blind_until, recorder.heard_at)
                if first_end and quiet > _WAIT_FOR_STRAGGLERS * silence:
                    return
                if recorder.heard_at and quiet > _WAIT_FOR_ANYONE * silence:
                    raise LaunchError(self._nothing_heard(quiet))
            self._take_events()

    def _nothing_heard(self, seconds: float) -> str:
        names = some_of(self._recorder.ledger.node_names())
        silent = f"nothing was heard from {names} for {seconds:.0f} s"
        return ": ".join(filter(None, [silent, self._recorder.obstacle]))


def _left_before_meeting(node: int, ledger: Ledger) -> bool:
    """Not one that waited in vain or lost a peer: the evidence of that is still to come."""
    return not ledger.of(Absent, 0) and not any(ledger.of(k, node) for k in (Setup, Probe, Lost))

"""One run: start the nodes, keep what they print, fold it, report, and clean up."""

import secrets
import time
from datetime import datetime, timezone

from meshproof.errors import LaunchError
from meshproof.interrupts import Interrupted, Interrupts
from meshproof.launch import Launcher, make_launcher
from meshproof.recorder import Recorder
from meshproof.records import Absent, End, Probe, Setup
from meshproof.report.folder import Folder
from meshproof.report.terminal import Terminal
from meshproof.results import Ledger, Results, fold
from meshproof.settings import Settings
from meshproof.text import some_of

_POLL_SECONDS = 0.5
# In silence timeouts. A living node prints something at least twice in each.
_WAIT_FOR_STRAGGLERS = 1.5
_WAIT_FOR_ANYONE = 6


def new_run_name() -> str:
    return f"mp-{datetime.now(timezone.utc):%Y%m%d}-{secrets.token_hex(3)}"


def run(settings: Settings, terminal: Terminal) -> Results:
    """Raises UsageError if nothing could be started. Otherwise it always writes the reports."""
    name = settings.name or new_run_name()
    folder = Folder(settings.out)
    with Interrupts() as interrupts:
        folder.clear()
        recorder = Recorder(name, settings, folder, terminal)
        launcher: Launcher | None = None
        end = End()
        try:
            with interrupts.allowed():
                launcher = make_launcher(settings, name)
            recorder.begin()
            with interrupts.allowed():
                launcher.start()
            _follow(launcher, recorder, settings, interrupts)
        except LaunchError as error:
            end = End(str(error))
        except Interrupted:
            signal = interrupts.signal
            assert signal
            end = End(f"interrupted by {signal.name}", told_to_stop=True, signal=signal.value)
        except BaseException:
            _stop(launcher, terminal)
            raise
        try:
            recorder.finish(end)
            results = fold(recorder.ledger)
            folder.write(results)
        finally:
            _stop(launcher, terminal)
        terminal.conclude(results, folder.path)
    return results


def _stop(launcher: Launcher | None, terminal: Terminal) -> None:
    try:
        if launcher:
            launcher.stop()
    except LaunchError as error:
        terminal.warn(str(error))


def _follow(
    launcher: Launcher, recorder: Recorder, settings: Settings, interrupts: Interrupts
) -> None:
    """Take events until each node has exited, or those that have not are given up."""
    ledger, first_end = recorder.ledger, None
    while True:
        with interrupts.allowed():
            events = launcher.poll(_POLL_SECONDS)
        for event in events:
            recorder.take(event)
        if len(recorder.exited) == settings.nodes or ledger.unreadable:
            return
        if events:
            continue
        if any(_left_before_meeting(node, ledger) for node in recorder.exited):
            return  # the others would wait out the start timeout for it
        now = time.monotonic()
        if recorder.exited or ledger.any(End):
            first_end = first_end or now
        quiet = now - max([first_end or 0, *recorder.heard_at.values()])
        if first_end and quiet > _WAIT_FOR_STRAGGLERS * settings.silence_timeout:
            return
        if recorder.heard_at and quiet > _WAIT_FOR_ANYONE * settings.silence_timeout:
            silent = some_of(ledger.node_names())
            raise LaunchError(f"nothing was heard from {silent} for {quiet:.0f} s")


def _left_before_meeting(node: int, ledger: Ledger) -> bool:
    """Not one that waited in vain: its peers' own attempts are evidence that is still to come."""
    return not any(ledger.of(kind, node) for kind in (Setup, Absent, Probe))

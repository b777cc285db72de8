"""One launch, from its start until its nodes have ended or are given up, and its removal."""

import time
from collections.abc import Callable

from meshproof.analysis.record_set import RecordSet
from meshproof.config.settings import LimitSettings
from meshproof.core.errors import LaunchError
from meshproof.core.records import (
    FAILED_FAST,
    ConnectionProbe,
    End,
    NodeLost,
    NodesAbsent,
    NodeSetup,
)
from meshproof.core.text import some_of
from meshproof.launchers.interface import Launch, Outage
from meshproof.run.interrupts import Interrupted, Interrupts
from meshproof.run.recorder import Recorder

_POLL_SECONDS = 0.5
_SECONDS_TO_CLEAN_UP = 60  # through an outage, unless a signal says to hurry
# In silence timeouts. A living node prints something at least twice in each.
_WAIT_FOR_STRAGGLERS = 1.5
_WAIT_FOR_ANYONE = 6


class RunMonitor:
    def __init__(
        self,
        nodes: int,
        limits: LimitSettings,
        recorder: Recorder,
        interrupts: Interrupts,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """`meanwhile` is work for the time in which the nodes start."""
        self._meanwhile = meanwhile
        self._nodes, self._limits = nodes, limits
        self._recorder, self._interrupts = recorder, interrupts
        self._launch: Launch | None = None
        self.error: LaunchError | None = None

    def attempt(
        self, make: Callable[[], Launch], started: float | None = None, follow: bool = True
    ) -> End:
        """The runner's last record. Unless it is to `follow`, it returns once the run exists."""
        try:
            with self._interrupts.allowed():
                self._launch = make()
            self._recorder.begin(started)
            with self._interrupts.allowed():
                self._launch.start()
            if follow:
                self._follow()
            else:
                self._await_creation()
        except LaunchError as error:
            self.error = error
            return End(str(error))
        except Interrupted:
            return self._interrupts.as_end()
        if self._recorder.failed and len(self._recorder.exited) < self._nodes:
            return End(FAILED_FAST, told_to_stop=True)
        return End()

    def stop(self) -> LaunchError | None:
        """Returns why something is left, if it is."""
        deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
        while self._launch:
            try:
                self._launch.stop()
                break
            except LaunchError as error:
                hurried = self._interrupts.signal or time.monotonic() > deadline
                if hurried or not isinstance(error, Outage):
                    return error
                time.sleep(_POLL_SECONDS)
        return None

    def _take_events(self) -> None:
        assert self._launch
        with self._interrupts.allowed():
            events = self._launch.poll(_POLL_SECONDS)
        unheard = not self._recorder.heard_at
        for event in events:
            self._recorder.take(event)
        if unheard and self._recorder.heard_at:
            self._meanwhile()

    def _await_creation(self) -> None:
        while not self._recorder.created:
            self._take_events()

    def _follow(self) -> None:
        """Take events until each node has exited, or those that have not are given up."""
        recorder, record_set = self._recorder, self._recorder.record_set
        silence = self._limits.silence_timeout
        first_end = blind_until = 0.0
        next_look = time.monotonic() + _POLL_SECONDS
        doomed = False
        while len(recorder.exited) < self._nodes and not record_set.unreadable:
            now = time.monotonic()
            if recorder.failed:
                return
            if recorder.behind:
                blind_until, doomed = now, False
            elif now > next_look:
                next_look, was_doomed = now + _POLL_SECONDS, doomed
                doomed = any(_left_before_meeting(node, record_set) for node in recorder.exited)
                if doomed and was_doomed:  # twice, for the nodes that end alike at the same time
                    return  # the others would wait out the start timeout for it
                if recorder.exited or record_set.any(End):
                    first_end = first_end or now
                quiet = now - max(first_end, blind_until, recorder.heard_at)
                if first_end and quiet > _WAIT_FOR_STRAGGLERS * silence:
                    return
                patience = _WAIT_FOR_ANYONE * max(silence, recorder.heartbeat)
                if recorder.heard_at and quiet > patience:
                    raise LaunchError(self._nothing_heard(quiet))
            self._take_events()

    def _nothing_heard(self, seconds: float) -> str:
        names = some_of(self._recorder.record_set.node_names())
        silent = f"nothing was heard from {names} for {seconds:.0f} s"
        return ": ".join(filter(None, [silent, self._recorder.obstacle]))


def _left_before_meeting(node: int, record_set: RecordSet) -> bool:
    """Not one that waited in vain or lost a peer: the evidence of that is still to come."""
    return not record_set.of(NodesAbsent, 0) and not any(
        record_set.of(k, node) for k in (NodeSetup, ConnectionProbe, NodeLost)
    )

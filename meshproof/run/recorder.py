"""Saves each line of a run as it reads it, so that `logs/` always gives the same results."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from meshproof import __version__
from meshproof.analysis import votes
from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.compare import compare
from meshproof.analysis.live import LiveCases
from meshproof.analysis.record_set import RecordSet
from meshproof.config.settings import Settings
from meshproof.core.records import (
    RUNNER,
    End,
    Entry,
    Heartbeat,
    NodeExited,
    NodePlaced,
    Record,
    RunStarted,
    StoredDigests,
    encode,
    has_marker,
)
from meshproof.core.redaction import Redactor
from meshproof.core.results import Results
from meshproof.core.text import one_line
from meshproof.launchers.asked import coverage_of
from meshproof.launchers.command import run_again
from meshproof.launchers.events import Behind, Created, Event, Line, Progress, RunProblem
from meshproof.store.folder import Folder

if TYPE_CHECKING:
    from meshproof.store.history import History

_OTHER_PROCESSOR = "exec format error"


def for_followed_nodes(settings: Settings) -> Settings:
    """Nodes know no waivers, so with any it is the recorder that decides on --fail-fast."""
    return settings.updated(fail_fast=False) if settings.cases.waivers else settings


class Observer(Protocol):
    def progress(self, text: str) -> None: ...

    def observe(self, entry: Entry, record_set: RecordSet) -> None: ...


class Recorder:
    def __init__(self, run: str, settings: Settings, folder: Folder, terminal: Observer) -> None:
        self._run, self._settings, self._folder, self._terminal = run, settings, folder, terminal
        self._redactor = Redactor(settings.world.environment)
        self._written = 0
        self._last_output: dict[int, str] = {}
        self._problem = ""
        self.record_set = RecordSet()
        self.heard_at = 0.0  # when there was last a sign of any node
        self.obstacle = ""  # what the launcher has said since
        self.heartbeat = 0  # the seconds between the latest two, which grow in a run of days
        self.failed = False  # under --fail-fast
        self._live = LiveCases()
        self.created = self.behind = False
        self.exited: set[int] = set()

    @property
    def has_begun(self) -> bool:
        return bool(self._written)

    def begin(self, started: float | None = None) -> None:
        settings, when = self._settings, round(started or time.time(), 3)
        where = (
            settings.world.on,
            settings.world.nodes,
            when,
            run_again(settings),
            settings.launcher.node,
        )
        asked = coverage_of(settings, when, attached=bool(started))
        self.write(RunStarted(__version__, *where, settings.cases.waivers, asked))

    def add_digests_of(self, *stored: Results | None) -> None:
        """Their devices vote too, so that a node tested alone has peers."""
        if self.has_begun and (voters := votes.stored_in(*stored)):
            self.write(StoredDigests(voters))

    def finish(
        self,
        end: End,
        results_of: Callable[[RecordSet], Results] = aggregate,
        baseline: Results | None = None,
        history: "History | None" = None,
    ) -> None:
        """The comparison and the history's answer go before the end, so that no log can lose one
        and still seem whole."""
        if not self.has_begun:
            self.begin()
        if baseline:
            self.write(compare(baseline, self.if_ended(end, results_of), self._settings.cases.band))
        if history:
            self.write(history.keep(self.if_ended(end, results_of)))
        self.write(self._as_written(end))

    def if_ended(self, end: End, results_of: Callable[[RecordSet], Results]) -> Results:
        """The results as they would be if the run ended now."""
        last = Entry(self._run, RUNNER, self._written, self._as_written(end))
        with self.record_set.supposing(last):
            return results_of(self.record_set)

    def _as_written(self, end: End) -> End:
        return replace(end, problem=one_line(self._redactor.text(end.problem or self._problem)))

    def take(self, event: Event) -> None:
        if isinstance(event, Line | NodePlaced):
            self.heard_at, self.obstacle = time.monotonic(), ""
        if isinstance(event, Line):
            self._read(event.node, event.data.decode(errors="backslashreplace"))
        elif isinstance(event, Progress):
            self.obstacle = self._redactor.text(event.text)
            self._terminal.progress(self.obstacle)
        elif isinstance(event, Behind):
            self.behind = event.holds
        elif isinstance(event, RunProblem):
            self._problem = self._problem or event.why
        elif isinstance(event, Created):
            self.created = True
        elif isinstance(event, NodeExited):
            self.exited.add(event.node)
            self.write(self._with_last_words(event))
        else:
            self.write(event)

    def _with_last_words(self, exited: NodeExited) -> NodeExited:
        """A node that printed no record, from a wrong image say, can only be explained so."""
        last = (
            ""
            if self.record_set.heard_from(exited.node)
            else self._last_output.get(exited.node, "")
        )
        why = ": ".join(filter(None, [exited.why, last]))
        if _OTHER_PROCESSOR in why:
            why += ". The image is for another processor: build it with --platform."
        return replace(exited, why=one_line(self._redactor.text(why)))

    def write(self, record: Record) -> None:
        self._written += 1  # first, since a full disk raises below
        self._read(RUNNER, encode(self._run, RUNNER, self._written - 1, record))

    def _read(self, writer: int, line: str) -> None:
        if entry := self.record_set.read(line):
            self._terminal.observe(entry, self.record_set)
            self._note(entry)
        elif line.strip() and not has_marker(line):  # a record must keep its checksum
            # A node hides secrets itself, but a wrapper or a wrong image does not.
            line = self._last_output[writer] = self._redactor.text(line)
        self._folder.log(writer, line)

    def _note(self, entry: Entry) -> None:
        if isinstance(entry.record, Heartbeat):
            self.heartbeat = entry.record.seconds
        elif self._settings.limits.fail_fast:
            # Nodes stop by themselves if they can, but none sees all the speeds, or the waivers.
            case = self._live.completed_by(entry, self.record_set)
            if case and case.status.is_failure and (case.slow or self._settings.cases.waivers):
                self.failed = True

"""A supervisor's view of one of its ranks."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from meshproof.core.records import NcclWarning, Outcome, RankStatus
from meshproof.core.scratch import Scratch, put
from meshproof.core.text import describe_exit
from meshproof.health import library_errors, nccl_log
from meshproof.node.messages import Collected, Died, Look, Message, Report, Seen, Stepped, pack
from meshproof.node.supervisor.output import Output

_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_PLUMBING = re.compile(r'File ".*/(_pytest|pluggy|meshproof/node(?!/faults))/|^Extension modules:')
_LAST_LINES = 25


def memory_kills() -> int:
    """How many processes the kernel has killed for this container's memory."""
    for path in map(Path, _OOM_COUNTERS):
        with contextlib.suppress(OSError):
            if count := re.search(r"^oom_kill (\d+)", path.read_text(), re.MULTILINE):
                return int(count[1])
    return 0


def _memory_limit() -> str:
    for path in map(Path, _MEMORY_LIMITS):
        with contextlib.suppress(OSError, ValueError):
            if (limit := int(path.read_text())) < 2**60:
                return (
                    f", at its container's limit of {limit >> 20} MiB: raise it (on Kubernetes, "
                    "with --resource memory=SIZE)"
                )
    return ""


def _without_plumbing(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if line and not _PLUMBING.search(line)]


class Rank:
    def __init__(self, number: int, output: Output, scratch: Scratch) -> None:
        self.number, self.output, self._scratch = number, output, scratch
        self.steps = 0
        self.pid: int | None = None
        self.writer: asyncio.StreamWriter | None = None
        self.collected: Collected | None = None
        self.report: Report | None = None
        self.seen: Outcome | None = None
        self.death: Outcome | None = None
        self._answered = asyncio.Event()
        self._no_answer = Outcome((number,), RankStatus.UNFINISHED, "without answering")
        self._aborted_as_victim, self._own_error = False, ""
        self._warning: NcclWarning | None = None
        self._paths = nccl_log.Paths()
        self._memory_kills = memory_kills()

    @property
    def running(self) -> bool:
        return not self.report and not self.death

    def send(self, message: Message) -> None:
        if self.writer and not self.writer.is_closing():
            self.writer.write(pack(message))

    def begin(self, order: Message) -> None:
        self.report = self.seen = None
        self._aborted_as_victim, self._own_error = False, ""
        self._warning = None
        self.output.recent.clear()
        self.send(order)

    def printed(self, line: str) -> None:
        self._paths.read(line)
        if line == nccl_log.REQUEST:  # the rank itself cannot read what NCCL prints
            with contextlib.suppress(OSError):
                put(self._scratch.paths(self.number), self._paths)
        if not nccl_log.is_chatter(line):
            # One that names an adapter is a cause. Those before it may be harmless.
            warning = nccl_log.warning_in(line)
            if warning and (not self._warning or (warning.adapter and not self._warning.adapter)):
                self._warning = warning
            self._aborted_as_victim |= bool(library_errors.ABORTED_AS_VICTIM.search(line))
            # The watchdog may only have happened on a fault of the rank's own machine.
            if not self._own_error and (found := library_errors.OWN_MACHINE.search(line)):
                self._own_error = found[0]

    def hear(self, message: Message) -> None:
        if isinstance(message, Collected):
            self.collected = message
            if message.problem:
                outcome = Outcome((self.number,), RankStatus.RAISED, message.problem)
                self.report = Report(outcome, left_at="collection")
        elif isinstance(message, Report):
            if message.outcome.ending.is_reported_fault:
                self.output.drain()  # for what NCCL warned of first
            self.report = message
        elif isinstance(message, Stepped):
            self.steps += 1
        elif isinstance(message, Seen):
            self.seen = message.outcome
            self._answered.set()
        elif isinstance(message, Died):
            self._died(message.code)

    def _died(self, code: int) -> None:
        self.output.drain()
        why = describe_exit(code)
        victim = code == -signal.SIGABRT and self._aborted_as_victim and not self._own_error
        if self._own_error:
            why += f" after {self._own_error}"
        elif victim:
            why += " from its communication library"
        else:
            why += self.lack_of_memory(code)
        self.lose(why, victim, self.output)

    def lack_of_memory(self, code: int) -> str:
        """The end of a sentence about a process of this world that was killed, if that is why."""
        killed = code == -signal.SIGKILL and memory_kills() > self._memory_kills
        return f" for lack of memory{_memory_limit()}" if killed else ""

    def lose(self, why: str, victim: bool, last_words: Output) -> None:
        detail = "\n".join(_without_plumbing(last_words.recent)[-_LAST_LINES:])
        death = Outcome((self.number,), RankStatus.CRASHED, why, detail, victim)
        over_nvlink = bool(library_errors.OVER_NVLINK.search(self._own_error))
        self.death = self.death or replace(death, over_nvlink=over_nvlink)
        self._answered.set()

    def kill(self) -> None:
        """For when its wrapper cannot. The wrapper's group also holds whatever a check started."""
        with contextlib.suppress(OSError):
            if self.pid and (group := os.getpgid(self.pid)) != os.getpgrp():
                os.killpg(group, signal.SIGKILL)

    async def look(self, seconds: float) -> None:
        """Ask where it is."""
        if self.death or not self.pid:
            return
        self._answered.clear()
        self.send(Look())
        try:
            await asyncio.wait_for(self._answered.wait(), seconds)
        except asyncio.TimeoutError:
            # One that answered a moment ago is short of CPU time, not frozen.
            self.seen = self.seen or self._no_answer

    async def last_outcome(self) -> Outcome:
        """Of a case that is cut short. A rank that does not answer can still dump its stack.

        The signal for that may wake a blocked call, so it is sent only once all is decided.
        """
        outcome = self.outcome()
        if self.running and self.seen is self._no_answer and self.pid:
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGUSR2)
                await asyncio.sleep(0.3)
                lines = self._scratch.stack(self.number).read_text(errors="replace").splitlines()
                return replace(outcome, detail="\n".join(_without_plumbing(lines)))
        return outcome

    def outcome(self) -> Outcome:
        found = self._outcome()
        return found if found.ending.went_well else replace(found, warning=self._warning)

    def _outcome(self) -> Outcome:
        own_fault = self.report and self.report.outcome.ending.is_reported_fault
        if self.death and not (self.death.victim and own_fault):
            return self.death
        if self.report and self.seen:
            return replace(self.report.outcome, issued=self.seen.issued)
        if self.report:
            return self.report.outcome
        if self.seen:
            return self.seen
        # Until all nodes' torchruns have met, none starts a rank.
        why = "before it could be asked where" if self.pid else "before torchrun started it"
        return Outcome((self.number,), RankStatus.UNFINISHED, why, victim=True)

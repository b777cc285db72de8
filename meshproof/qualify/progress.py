"""A fleet's progress, in lines that stay few however many groups there are."""

import threading
from collections.abc import Mapping, Sequence

from rich.text import Text

from meshproof.analysis.findings import findings_of
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.record_set import RecordSet
from meshproof.core.grouping import grouped
from meshproof.core.records import Entry, NodesDiscovered
from meshproof.core.results import Verdict
from meshproof.core.text import counted, one_line, some_of
from meshproof.qualify.planner import Group
from meshproof.reports.terminal import Terminal

_PURPOSES = {1: "small groups", 2: "again, beside proven nodes", 3: "all healthy nodes together"}
_MOST_LINES = 16  # of each sort, in a round
_MOST_REMARKS = 6


class Progress:
    """Also what each group's recorder talks to, from that group's thread."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._lock = terminal, threading.Lock()
        self._remarks: set[str] = set()
        self._round = self._groups = self._ended = self._bad = 0

    def show_fleet(
        self, heading: str, discovered: NodesDiscovered, most: int | None = _MOST_LINES
    ) -> None:
        later = [member for member in discovered.members if member.deferred]
        own = [m for m in discovered.members if not m.deferred and (not m.proven or m.defect)]
        self._say(f"{heading}: {counted(len(own), 'node')} to qualify")
        left_out = [member for member in own if member.defect or member.obstacle]
        for member in left_out[:most]:
            label, style = ("FAIL", "bold red") if member.defect else ("skip", "yellow")
            self._terminal.show_line(
                label, style, f"{member.name}: {member.defect or member.obstacle}"
            )
        if most and left_out[most:]:
            self._say(f"and {len(left_out) - most} more that are left out")
        whys = grouped((member.obstacle, member.name) for member in later)
        for why, names in list(whys.items())[:most]:
            self._terminal.show_line("later", "dim", f"{some_of(names, 4)}: {why}")

    def show_outdated(self, whys: Mapping[str, str]) -> None:
        names = grouped((why, name) for name, why in whys.items())
        for why, alike in list(names.items())[:_MOST_REMARKS]:
            self._terminal.show_line("due", "yellow", f"{some_of(alike, 4)}: {why}")

    def show_plan(
        self, discovered: NodesDiscovered, first: Sequence[Group], worlds: Sequence[int]
    ) -> None:
        self.show_fleet("plan", discovered, most=None)
        members = {member.name: member for member in discovered.members}
        self._say(f"round 1: {counted(len(first), 'group')}")
        for group in first:
            own = members[group.nodes[0]]
            names = (f"{name} (proven)" if members[name].proven else name for name in group.nodes)
            traits = ", ".join(filter(None, [own.domain, own.kind]))
            self._say(f"  {', '.join(names)}{f' [{traits}]' if traits else ''}")
        self._say("round 2: each node that has yet to pass with another, beside a proven one")
        sizes = f"worlds of {some_of(map(str, worlds))}" if worlds else "nothing more"
        self._say(f"round 3, if all pass: {sizes}")
        for caveat in discovered.caveats:
            self._terminal.warn(caveat)

    def begin_round(self, number: int, groups: Sequence[Group]) -> None:
        self._round, self._groups, self._ended, self._bad = number, len(groups), 0, 0
        self._remarks = set()
        nodes = counted(len({name for group in groups for name in group.nodes}), "node")
        self._say(f"round {number}, {_PURPOSES[number]}: {nodes} in {counted(len(groups), 'job')}")
        self._terminal.spin(self._count())

    def show_group(self, group_run: GroupRun) -> None:
        self._ended += 1
        self._bad += not group_run.passed
        nodes = some_of(group_run.nodes, 4)
        if group_run.passed and self._groups <= _MOST_LINES:
            self._terminal.show_line("ok", "green", nodes)
        elif not group_run.passed and self._bad <= _MOST_LINES:
            failed = group_run.results.verdict is Verdict.FAIL
            label, style = ("FAIL", "bold red") if failed else ("none", "yellow")
            self._terminal.show_line(label, style, f"{nodes}: {_what_went_wrong(group_run)}")
        tenth = 10 * self._ended // self._groups > 10 * (self._ended - 1) // self._groups
        if tenth and self._groups > _MOST_LINES:
            self._terminal.progress(self._count())
        self._terminal.spin(self._count())

    def progress(self, text: str) -> None:
        with self._lock:
            if text not in self._remarks and len(self._remarks) < _MOST_REMARKS:
                self._remarks.add(text)
                self._terminal.progress(text)

    def observe(self, entry: Entry, record_set: RecordSet) -> None:
        """Single cases of many groups would drown all else."""

    def close(self) -> None:
        self._terminal.close()

    def _count(self) -> str:
        ended = f"{self._ended} of {counted(self._groups, 'job')} ended"
        return f"round {self._round}: {ended}, {self._bad} without a pass"

    def _say(self, text: str) -> None:
        indent = text[: len(text) - len(text.lstrip())]
        self._terminal.console.print(Text(indent + one_line(text, 100_000)))


def _what_went_wrong(group_run: GroupRun) -> str:
    """Without a next step, since later rounds may yet settle it."""
    found = findings_of(group_run.results) if group_run.whole else []
    of_parts = (f"{each.part}: {each.problem}" for each in found if each.ranks)
    return next(of_parts, None) or group_run.names.in_text(group_run.why, ())

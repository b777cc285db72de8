"""A node of the gate. With no runner, node 0 does that part too: it judges and writes reports."""

import contextlib
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, cast

from meshproof import __version__
from meshproof.analysis.aggregate import aggregate
from meshproof.core.errors import USAGE_EXIT, LaunchError, UsageError
from meshproof.core.paths import at_home
from meshproof.core.records import RUNNER, End, NodePlaced, Record, RunStarted, encode
from meshproof.core.results import GATE, NodeVerdict, Results, Verdict
from meshproof.core.text import one_line
from meshproof.gate import console
from meshproof.gate.options import GateOptions
from meshproof.node.supervisor.channel import Conclusion
from meshproof.node.supervisor.node import Node
from meshproof.reports import node_lists
from meshproof.store import results_file
from meshproof.store.folder import Folder
from meshproof.store.report_file import Report

AT_FAULT_EXIT = 4


class GateNode(Node):
    def __init__(self, gate: GateOptions) -> None:
        self._gate, self._started = gate, round(time.time(), 3)
        self._console = console.Console(gate.node.node_rank)
        self._folder: Folder | None = None
        self._conclusion: Conclusion | None = None
        self._misused = self._announced = False
        super().__init__(gate.node, cast(BinaryIO, self._console))

    async def run(self) -> int:
        code = await super().run()
        if not self._announced:  # a signal came first
            self.coordinator.own_records()
            self.announce(self.judge(), shared=False)
        return code

    async def supervise(self) -> None:
        try:
            self._prepare()
            await self.supervisor.run()
        except UsageError as error:
            self._misused = True
            if self.options.nodes > 1:
                self.log.say(f"{error} Waiting for the other nodes, to tell them.")
            await self.supervisor.withdraw(error)
        await self.supervisor.release_devices()

    def _prepare(self) -> None:
        if self.options.node_rank == 0:
            folder = Folder(_beside_a_fleet(at_home(self._gate.out)), self._reports())
            folder.clear(for_fleet=True)
            self._folder = folder
        for path in self.options.checks:
            if not Path(path).exists():
                raise UsageError(f"--checks {path} does not exist.")
        if (command := self._gate.command) and not shutil.which(command[0]):
            raise UsageError(f"the command '{command[0]}' is not found, or cannot be run.")

    def _reports(self) -> Sequence[Report]:
        try:
            from meshproof.reports.registry import REPORTS
        except ModuleNotFoundError as error:  # an image that was built with no package index
            self.log.say(f"without {error.name}, only `meshproof report` can write all reports")
            return (results_file.REPORT, *node_lists.REPORTS)
        return REPORTS

    def judge(self) -> Conclusion:
        if not self._conclusion:
            self._record_as_a_runner()
            results = aggregate(self.coordinator.record_set)
            lines = tuple(console.conclusion(results, self._save(results)))
            failed = (
                n for n, each in enumerate(results.nodes) if each.verdict is NodeVerdict.FAILED
            )
            self._conclusion = Conclusion(results.verdict, lines, tuple(failed))
        return self._conclusion

    def _record_as_a_runner(self) -> None:
        """The scheduler's names stand in for those of nodes that were never heard from."""
        options, record_set = self.options, self.coordinator.record_set
        placed = (NodePlaced(*each) for each in enumerate(self._gate.names))
        records: list[Record] = [
            RunStarted(__version__, GATE, options.nodes, self._started),
            *(each for each in placed if not record_set.heard_from(each.node)),
            End(signal=self.signal or 0),
        ]
        lines = (encode(options.run, RUNNER, *numbered) for numbered in enumerate(records))
        self.coordinator.take(RUNNER, tuple(lines))

    def _save(self, results: Results) -> list[str]:
        """Before any node hears the verdict, since the first to exit may get the job ended."""
        if not self._folder:
            return []
        try:
            self._folder.clear(for_fleet=True)  # another job may have written here since
            for writer, lines in self.coordinator.lines.items():
                printed = self._console.output if writer == 0 else []
                self._folder.log(writer, "\n".join([*printed, *lines]))
            self._folder.write(results)
        except (LaunchError, UsageError) as error:  # a full disk says nothing against the nodes
            return [one_line(f"warning: {error}")]
        where = f"{self._folder.path.absolute()} on {self.options.name}"
        return [one_line(f"meshproof gate: reports are in {where}")]

    def announce(self, conclusion: Conclusion, shared: bool) -> int:
        self._announced = True
        alone = not shared and self.options.node_rank > 0
        note = one_line(
            f"meshproof gate: node 0 gave no verdict. As seen from {self.options.name}:"
        )
        console.show(*[note] * alone, *conclusion.lines)
        if conclusion.verdict is not Verdict.PASS:
            console.leave_termination_message(conclusion.lines[-1], *conclusion.lines[:-1])
        if self.options.node_rank in conclusion.at_fault:
            return AT_FAULT_EXIT
        return USAGE_EXIT if self._misused else conclusion.verdict.exit_code


def _beside_a_fleet(out: Path) -> Path:
    """A fleet's results are hours of work, and their lists may choose the next job's nodes."""
    stored = out / results_file.REPORT.file_name
    with contextlib.suppress(OSError, UsageError), stored.open("rb") as file:
        if results_file.parse(file.read(results_file.MOST_BYTES), str(stored)).of_fleet:
            return out / GATE
    return out

"""One `qualify`: enrol the nodes, run the rounds, fold them, report, and label."""

import contextlib
import shlex
import time
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from meshproof import __version__
from meshproof.analysis.compare import compare
from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.aggregate import aggregate_fleet, in_sequence
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import LAST_ROUND, GroupRun
from meshproof.analysis.record_set import RecordSet
from meshproof.config import nodes_file
from meshproof.config.settings import Settings
from meshproof.core import expectations
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import (
    End,
    NodesDiscovered,
    NodeUnavailable,
    QualificationStarted,
    RunStarted,
)
from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import counted, one_line
from meshproof.launchers.command import follow_up
from meshproof.launchers.node_pool import Capacity, make_pool
from meshproof.qualify import planner
from meshproof.qualify.dispatch import Dispatcher
from meshproof.qualify.progress import Progress
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.run.execution import new_run_name
from meshproof.run.interrupts import Interrupted, Interrupts
from meshproof.run.recorder import Recorder
from meshproof.store import sources
from meshproof.store.baseline import load_baseline
from meshproof.store.folder import Folder

_LONGEST_NAME = 28  # a job's name adds its round and its number


class Qualification:
    def __init__(self, settings: Settings, terminal: Terminal) -> None:
        """Reads all that the user gave, before `--out`, where it may lie, is cleared."""
        self._settings, self._terminal = settings, terminal
        self._name = settings.name or new_run_name()
        if len(self._name) > _LONGEST_NAME:
            raise UsageError(f"for qualify, --name takes up to {_LONGEST_NAME} characters.")
        self._pool = make_pool(settings, self._name)
        listed = nodes_file.read(settings.nodes_file) if settings.nodes_file else ()
        self._named = list(dict.fromkeys([*settings.node, *listed]))
        self._earlier = _load_previous(settings.previous, settings) if settings.previous else None
        self._baseline = load_baseline(settings.baseline)
        self._progress, self._interrupts = Progress(terminal), Interrupts()
        self._group_runs: list[GroupRun] = []

    def show_plan(self) -> None:
        enrolled, room = self._enrol()
        rules = self._rules(room)
        groups = planner.plan(1, FleetEvidence(enrolled.members, ()), rules)
        self._progress.show_plan(enrolled, groups, planner.world_sizes(enrolled, groups, rules))

    def run(self) -> Results:
        """Raises UsageError if nothing could be started. Otherwise it always writes the reports."""
        settings = self._settings
        folder = Folder(settings.out, REPORTS)
        given = (settings.previous, settings.baseline, settings.nodes_file)
        recorder = Recorder(self._name, settings, folder, self._progress)
        with self._interrupts, contextlib.closing(self._progress):
            folder.clear(unless_it_holds=given, for_fleet=True)
            end, old = self._attempt(folder, recorder), self._baseline
            recorder.finish(end, (lambda new: compare(old, self._fold(new))) if old else None)
            results = self._fold(recorder.record_set)
            folder.write(results)
            if self._settings.label:
                self._label(results)
        self._terminal.conclude(results, folder.path)
        return results

    def _fold(self, record_set: RecordSet) -> Results:
        return aggregate_fleet(record_set, self._group_runs)

    def _attempt(self, folder: Folder, recorder: Recorder) -> End:
        try:
            try:
                with self._interrupts.allowed():
                    enrolled, room = self._enrol()
            except (LaunchError, Interrupted):
                self._begin(folder, recorder)
                raise
            self._begin(folder, recorder)
            recorder.write(enrolled)
            self._progress.show_fleet(f"run {self._name}", enrolled)
            self._run_rounds(enrolled, room, folder, recorder)
        except LaunchError as error:
            return End(str(error))
        except Interrupted:
            return self._interrupts.as_end()
        return End()

    def _begin(self, folder: Folder, recorder: Recorder) -> None:
        settings = self._settings
        folder.clear(for_fleet=True)
        now = round(time.time(), 3)
        recorder.write(RunStarted(__version__, settings.on, 0, now, waivers=settings.waivers))
        shared = tuple(each for each in settings.expect if expectations.parse(each).between_nodes)
        recorder.write(
            QualificationStarted(settings.duration or 0.0, shared, previous.pack(self._earlier))
        )

    def _enrol(self) -> tuple[NodesDiscovered, Capacity]:
        enrolled, room = self._pool.enrol(self._named, self._earlier)
        settings, members = self._pool.settings, enrolled.members
        _require_same_device(self._earlier, settings)
        caveats = list(enrolled.caveats)
        choices = (("-k", settings.keyword), ("-m", settings.marks))
        if chosen := shlex.join(part for flag, text in choices if text for part in (flag, text)):
            caveats.append(f"only the cases chosen by {one_line(chosen, 200)} were run")
        if settings.duration:
            groups = planner.plan(1, FleetEvidence(members, ()), self._rules(room))
            pods = sum(len(group.nodes) for group in groups)
            if len(groups) > planner.most_jobs(settings) or pods > (room.most_pods or pods):
                caveats.append("the groups took turns, so not all devices were under load at once")
        return NodesDiscovered(members, tuple(caveats)), room

    def _run_rounds(
        self, enrolled: NodesDiscovered, room: Capacity, folder: Folder, recorder: Recorder
    ) -> None:
        dispatcher = Dispatcher(self._name, self._pool, folder, self._progress, self._interrupts)
        try:
            for number in planner.ROUNDS:
                with self._interrupts.allowed():
                    evidence = FleetEvidence(enrolled.members, in_sequence(self._group_runs))
                    groups = planner.plan(number, evidence, self._rules(room))
                    if groups and number > 1:
                        room = self._pool.look_again()
                if number > 1:
                    planned = {name for group in groups for name in group.nodes}
                    for name in sorted(planned & room.away.keys()) if number == LAST_ROUND else ():
                        recorder.write(NodeUnavailable(name, room.away[name]))
                    groups = planner.plan(number, evidence, self._rules(room), room.away)
                if groups:
                    self._progress.begin_round(number, groups)
                with contextlib.closing(dispatcher.run(number, groups, room.most_pods)) as ended:
                    for tried, group_run in ended:
                        self._group_runs.append(group_run)
                        recorder.write(tried)
                        self._progress.show_trial(group_run)
            if self._interrupts.signal:
                raise Interrupted
        finally:
            if left := dispatcher.leftovers:
                cleanup = follow_up("cleanup", self._settings, self._name)
                self._terminal.warn(f"{left[0]}. To remove {counted(len(left), 'job')}: {cleanup}")

    def _rules(self, room: Capacity) -> planner.Rules:
        return planner.rules_of(self._settings, self._earlier, room.most_pods)

    def _label(self, results: Results) -> None:
        """If no job ran, only a failure is news, and the other nodes keep their labels."""
        due = [n for n in results.nodes if self._group_runs or n.verdict is NodeVerdict.FAILED]
        try:
            with self._interrupts.allowed():
                errors = self._pool.label(due)
        except Interrupted:
            self._terminal.warn("interrupted, so not every node is labelled with its verdict")
            return
        if errors:
            self._terminal.warn(f"{counted(len(errors), 'node')} kept an old label: {errors[0]}")


def _load_previous(path: Path, settings: Settings) -> Results:
    try:
        earlier = sources.read([str(path)])
    except UsageError as error:
        raise UsageError(f"--previous: {error}") from None
    if earlier.selftest:
        raise UsageError(f"--previous {path} is a selftest's, which says nothing of the nodes.")
    nodes = tuple(node for node in earlier.nodes if not node.unnamed)
    if not nodes:
        raise UsageError(f"--previous {path} names no node. Leave it out.")
    today = datetime.now(timezone.utc).date().isoformat()
    return previous.held_to(replace(earlier, nodes=nodes), settings.expect, settings.waivers, today)


def _require_same_device(earlier: Results | None, settings: Settings) -> None:
    """Or nodes would be signed off whose accelerators are untouched, or were found bad."""
    if not earlier or not earlier.ranks:
        return
    on_cpus = all(rank.device.startswith("cpu") for rank in earlier.ranks)
    if not on_cpus and settings.device == "cpu":
        raise UsageError("--previous tested accelerators, and this run would not. Leave it out.")
    if on_cpus and settings.device != "cpu":
        raise UsageError("--previous tested no accelerator. Leave it out, or add --device cpu.")

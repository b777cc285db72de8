"""One `qualify`: discover the nodes, run the rounds, aggregate them, mark, report and label."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from meshproof import __version__
from meshproof.analysis.fleet import idle, labels, previous
from meshproof.analysis.fleet.aggregate import aggregate_fleet, in_sequence
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import LAST_ROUND, GroupRun
from meshproof.analysis.fleet.votes import with_fleet_vote
from meshproof.analysis.record_set import RecordSet
from meshproof.config import nodes_file
from meshproof.config.settings import FleetSettings, Settings
from meshproof.core import expectations
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.options import flag_of
from meshproof.core.records import (
    RUNNER,
    End,
    NodesDiscovered,
    NodeUnavailable,
    QualificationStarted,
    RunStarted,
)
from meshproof.core.results import Results
from meshproof.core.text import counted, one_line
from meshproof.launchers.asked import coverage_of
from meshproof.launchers.command import follow_up, run_again
from meshproof.launchers.interface import Capacity, Launcher
from meshproof.launchers.registry import offering
from meshproof.qualify import planner
from meshproof.qualify.dispatch import Dispatcher
from meshproof.qualify.earlier import Earlier
from meshproof.qualify.marking import Marking
from meshproof.qualify.progress import Progress
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.run.execution import run_name
from meshproof.run.interrupts import Interrupted, Interrupts
from meshproof.run.metrics_push import push_metrics
from meshproof.run.recorder import Recorder
from meshproof.store.baseline import load_baseline
from meshproof.store.folder import Folder

_LONGEST_NAME = 28  # a job's name adds its round and its number


class Qualification:
    def __init__(self, settings: Settings, terminal: Terminal) -> None:
        """Reads all that the user gave, before `--out`, where it may lie, is cleared."""
        self._settings, self._terminal = settings, terminal
        self._name = run_name(settings.output)
        if len(self._name) > _LONGEST_NAME:
            raise UsageError(f"for qualify, --name takes up to {_LONGEST_NAME} characters.")
        _require_switches(settings.fleet)
        on = settings.world.on
        no_fleet = f"there is no fleet, and `meshproof run --on {on}` gives one world's verdict"
        launcher = offering(Launcher.node_pool, on, no_fleet)
        self._pool = launcher.node_pool(settings, self._name)
        most = settings.fleet.max_quarantine
        self._marking = Marking(self._pool.marks(), most) if settings.fleet.quarantine else None
        # With --idle, the pass of a node that is not tested stands.
        self._retest = settings.fleet.retest and not settings.fleet.idle
        file = settings.fleet.nodes_file
        listed = nodes_file.read(file, settings.launcher.node_name) if file else ()
        self._named = list(dict.fromkeys([*settings.launcher.node, *listed]))
        self._earlier = Earlier(settings)
        self._started = round(time.time(), 3)
        self._asked = coverage_of(settings, self._started)
        self._labels: Mapping[str, labels.Label] | None = {}  # as they were at the start
        self._baseline = load_baseline(settings.cases.baseline)
        self._progress, self._interrupts = Progress(terminal), Interrupts()
        self._group_runs: list[GroupRun] = []

    def show_plan(self) -> None:
        discovered, capacity = self._discover()
        rules = self._rules(capacity)
        groups = planner.plan(1, FleetEvidence(discovered.members, ()), rules)
        told = replace(discovered, caveats=(*discovered.caveats, *self._caveats(groups, capacity)))
        self._progress.show_plan(told, groups, planner.world_sizes(discovered, groups, rules))
        self._progress.show_outdated(self._outdated())

    def run(self) -> Results:
        """Raises UsageError if nothing could be started. Otherwise it always writes the reports."""
        settings = self._settings
        folder = Folder(settings.output.out, REPORTS)
        given = (settings.fleet.previous, settings.cases.baseline, settings.fleet.nodes_file)
        recorder = Recorder(self._name, settings, folder, self._progress)
        with folder.held(), self._interrupts, contextlib.closing(self._progress):
            folder.clear(unless_it_holds=given, for_fleet=True)
            if history := self._earlier.history:
                history.prepare()
                if not self._earlier.names:  # a mistyped path would silently forget every failure
                    self._terminal.progress(f"the history {history.path} has no verdict yet")
            end = self._attempt(folder, recorder)
            self._mark(recorder, end)
            recorder.finish(end, self._aggregate, self._baseline, history)
            results = self._aggregate(recorder.record_set)
            folder.write(results)
            if self._settings.fleet.label:
                self._label(results)
            push_metrics(results, settings.output.push_metrics, self._terminal)
            self._terminal.conclude(results, folder.path)
        return results

    def _aggregate(self, record_set: RecordSet) -> Results:
        return aggregate_fleet(record_set, self._group_runs)

    def _attempt(self, folder: Folder, recorder: Recorder) -> End:
        try:
            try:
                with self._interrupts.allowed():
                    discovered, capacity = self._discover()
            except (LaunchError, Interrupted):
                self._begin(folder, recorder, self._caveats((), Capacity()))
                raise
            first = planner.plan(1, FleetEvidence(discovered.members, ()), self._rules(capacity))
            self._begin(folder, recorder, self._caveats(first, capacity))
            recorder.write(discovered)
            self._progress.show_fleet(f"run {self._name}", discovered)
            self._progress.show_outdated(self._outdated())
            with self._admitted(first):
                self._run_rounds(discovered, capacity, folder, recorder)
        except LaunchError as error:
            return End(str(error))
        except Interrupted:
            return self._interrupts.as_end()
        return End()

    def _admitted(self, groups: Sequence[planner.Group]) -> contextlib.AbstractContextManager[None]:
        if not self._marking:
            return contextlib.nullcontext()
        names = {name for group in groups for name in group.nodes}
        return self._marking.admitted(names, self._terminal.warn)

    def _mark(self, recorder: Recorder, end: End) -> None:
        """Before the log ends, so that the reports can say what was done."""
        discovered = recorder.record_set.first(NodesDiscovered, RUNNER)
        if not (self._marking and discovered) or self._interrupts.signal:
            return
        results = recorder.if_ended(end, self._aggregate)
        members = {member.name for member in discovered.members}
        recorder.write(self._marking.apply(results, members, self._earlier.names))

    def _begin(self, folder: Folder, recorder: Recorder, caveats: tuple[str, ...]) -> None:
        settings, cases = self._settings, self._settings.cases
        folder.clear(for_fleet=True)
        how = (settings.world.on, 0, self._started, run_again(settings, of_fleet=True))
        recorder.write(RunStarted(__version__, *how, waivers=cases.waivers, coverage=self._asked))
        shared = tuple(each for each in cases.expect if expectations.parse(each).between_nodes)
        basis = (previous.pack(self._earlier.results), self._retest)
        recorder.write(
            QualificationStarted(
                cases.duration or 0.0, shared, *basis, caveats, settings.fleet.idle
            )
        )
        recorder.add_digests_of(self._baseline, self._earlier.results)

    def _discover(self) -> tuple[NodesDiscovered, Capacity]:
        fleet, earlier = self._settings.fleet, self._earlier
        marks = self._marking.begin(may_change=not fleet.plan) if self._marking else {}
        if earlier.results or fleet.label or fleet.idle:
            self._labels = self._pool.read_labels()
        stored = self._labels or {}
        earlier.heed(earlier.names, stored, marks)
        standing = previous.standing(earlier.results, self._outdated())
        discovered, capacity = self._pool.discover(self._named, standing)
        names = dict.fromkeys(member.name for member in discovered.members)
        earlier.fit_to(names, self._pool.settings.world)
        earlier.heed([name for name in names if name not in earlier.names], stored, marks)
        if fleet.idle:
            turns = earlier.last_turns(stored, self._started)
            links = previous.bad_links(earlier.results)
            members = idle.choose(discovered.members, turns, fleet.max_nodes, links)
        else:
            members = tuple(replace(member, deferred=None) for member in discovered.members)
        return replace(discovered, members=members), capacity

    def _outdated(self) -> dict[str, str]:
        return previous.outdated(self._earlier.results, self._asked, self._retest)

    def _caveats(self, first: Sequence[planner.Group], capacity: Capacity) -> tuple[str, ...]:
        caveats = []
        if chosen := self._asked.selection:
            caveats.append(f"only the cases chosen by {one_line(chosen, 200)} were run")
        nodes = sum(len(group.nodes) for group in first)
        most_jobs, most_nodes = (
            planner.most_jobs(self._settings.fleet),
            capacity.most_nodes or nodes,
        )
        if self._settings.cases.duration and (len(first) > most_jobs or nodes > most_nodes):
            caveats.append("the groups took turns, so not all devices were under load at once")
        return tuple(caveats)

    def _run_rounds(
        self, discovered: NodesDiscovered, capacity: Capacity, folder: Folder, recorder: Recorder
    ) -> None:
        dispatcher = Dispatcher(self._name, self._pool, folder, self._progress, self._interrupts)
        try:
            for number in planner.ROUNDS:
                with self._interrupts.allowed():
                    runs = with_fleet_vote(in_sequence(self._group_runs), recorder.record_set)
                    evidence = FleetEvidence(discovered.members, runs)
                    groups = planner.plan(number, evidence, self._rules(capacity))
                    if groups and number > 1:
                        capacity = self._pool.look_again()
                if number > 1:
                    planned = {name for group in groups for name in group.nodes}
                    left_out = sorted(planned & capacity.away.keys())
                    yields = self._settings.fleet.idle
                    for name in left_out if number == LAST_ROUND or yields else ():
                        deferred = capacity.deferred.get(name) if yields else None
                        recorder.write(NodeUnavailable(name, capacity.away[name], deferred))
                    groups = planner.plan(number, evidence, self._rules(capacity), capacity.away)
                if groups:
                    self._progress.begin_round(number, groups)
                ended = dispatcher.run(number, groups, capacity.most_nodes)
                with contextlib.closing(ended):
                    for finished, group_run in ended:
                        self._group_runs.append(group_run)
                        recorder.write(finished)
                        self._progress.show_group(group_run)
            if self._interrupts.signal:
                raise Interrupted
        finally:
            if left := dispatcher.leftovers:
                cleanup = follow_up("cleanup", self._settings, self._name)
                self._terminal.warn(f"{left[0]}. To remove {counted(len(left), 'job')}: {cleanup}")

    def _rules(self, capacity: Capacity) -> planner.Rules:
        fleet, duration = self._settings.fleet, self._settings.cases.duration
        return planner.rules_of(fleet, duration, self._earlier.results, capacity.most_nodes)

    def _label(self, results: Results) -> None:
        ran = {name for run in self._group_runs for name in run.started}
        try:
            with self._interrupts.allowed():
                due = labels.due(results, ran, self._labels, self._pool.read_labels())
                errors = self._pool.write_labels(due)
        except Interrupted:
            self._terminal.warn("interrupted, so not every node is labelled with its verdict")
            return
        except LaunchError as error:
            self._terminal.warn(f"every node kept its old label: {error}")
            return
        if errors:
            self._terminal.warn(f"{counted(len(errors), 'node')} kept an old label: {errors[0]}")


def _require_switches(fleet: FleetSettings) -> None:
    for bound, switch in (("max_nodes", "idle"), ("max_quarantine", "quarantine")):
        if getattr(fleet, bound) is not None and not getattr(fleet, switch):
            raise UsageError(f"{flag_of(bound)} has no use without {flag_of(switch)}. Add that.")

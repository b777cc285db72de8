"""`--idle` and `--quarantine` through the whole of `qualify`, on a simulated cluster."""

import itertools
import json
import re
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from benchmarks.simulation import CASES, Fault, Fleet, _World
from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import RUNNER, Deferral, FleetNode, NodeExited, NodesDiscovered, encode
from meshproof.launchers.asked import coverage_of
from meshproof.launchers.events import Line
from meshproof.launchers.interface import Capacity, Marks, NodePool, NodesTaken
from meshproof.launchers.registry import LAUNCHERS
from meshproof.qualify import qualification
from meshproof.qualify.planner import Group, Rules
from meshproof.reports.terminal import Terminal
from meshproof.store import loading
from tests.histories import Nights
from tests.settings import load


class SimulatedCluster(NodePool, Marks):
    def __init__(self, folder):
        self.folder, self.names, self.nights = folder, ["n0", "n1", "n2", "n3"], 0
        self.faults, self.busy, self.broken, self.standings, self.labels = {}, set(), set(), {}, {}
        self.preempted, self.taken = {}, {}  # by node, the round in which other work comes for it
        self.may_mark = True

    def night(self, remembers=True, **options):
        self.nights, self.ran = self.nights + 1, set()
        last = self.folder / str(self.nights - 1) / "results.json"
        if remembers == "history":
            options["history"] = self.folder / "history.db"
        elif remembers and last.exists():
            options["previous"] = last
        out = self.folder / str(self.nights)
        self.settings = load({"idle": True, "out": out, "name": f"night{self.nights}", **options})
        results = qualification.Qualification(self.settings, Terminal()).run()
        assert loading.read([str(out / "logs")]) == results
        self.junit = ElementTree.parse(out / "junit.xml")
        self.nodes = {node.name: node for node in results.nodes}
        return results

    def discover(self, _named, earlier):
        capacity, proven = self.look_again(), previous.proven(earlier)
        members = (capacity.placed(FleetNode(n, proven=n in proven)) for n in self.names)
        return NodesDiscovered(tuple(members)), capacity

    def look_again(self):
        held = [name for name, each in self.standings.items() if each.held]
        deferred = dict.fromkeys(self.busy, Deferral.BUSY) | dict.fromkeys(held, Deferral.SET_ASIDE)
        away = {name: why.value for name, why in deferred.items()}
        return Capacity(away | dict.fromkeys(self.broken, "not ready"), deferred=deferred)

    def launch(self, settings, run, nodes):
        number = int(re.search(r"-r(\d)", run)[1])
        if taken := {name for name in nodes if self.taken.get(name) == number}:
            self.busy |= taken
            raise NodesTaken("gave way")
        leaving = {name for name in nodes if self.preempted.get(name) == number}
        self.busy |= leaving
        self.ran |= set(nodes)
        faults = self.faults | dict.fromkeys(leaving, Fault("evicted"))
        fleet = Fleet((), faults, asked=coverage_of(settings, 0))
        group = Group(tuple(nodes), timed=True)
        streams = _World(
            fleet, number, group, Rules(duration=settings.cases.duration or 0)
        ).streams()
        exits = {each.node: each for each in streams.pop(RUNNER) if isinstance(each, NodeExited)}
        events = [
            Line(node, encode(run, node, place, record).encode())
            for node, records in streams.items()
            for place, record in enumerate(records)
        ]
        for node, name in enumerate(nodes):
            events.append(replace(exits.get(node, NodeExited(node, "")), preempted=name in leaving))
        return SimpleNamespace(start=lambda: None, poll=lambda _: events, stop=lambda: None)

    def read_labels(self):
        return dict(self.labels)

    def write_labels(self, labels):
        self.labels |= labels
        return []

    def marks(self):
        return self

    def require_rights(self):
        if not self.may_mark:
            raise LaunchError("you may not")

    def read(self):
        return {name: self.standings.get(name, Standing()) for name in self.names}

    def write(self, name, expected, mark):
        self.standings[name] = replace(expected, mark=mark)

    @property
    def marked(self):
        return [name for name, each in self.standings.items() if each.mark]

    def states(self):
        return [
            (n.verdict.value, n.run, n.deferred and n.deferred.value) for n in self.nodes.values()
        ]


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    made, days = SimulatedCluster(tmp_path), itertools.count(1)
    monkeypatch.setattr(LAUNCHERS["local"], "node_pool", lambda *_: made)
    monkeypatch.setattr(qualification, "time", SimpleNamespace(time=lambda: 86400.0 * next(days)))
    return made


def test_a_busy_node_keeps_its_verdict_and_its_time_and_is_not_shown_as_tested(cluster):
    cluster.busy = {"n3"}
    first = cluster.night()
    assert (first.exit_code, cluster.states()[3]) == (0, ("untested", "", "busy"))
    assert first.reason == "3 of 4 nodes qualified in this run; not tested: n3 (busy)"
    cluster.busy = {"n0"}
    assert (cluster.night(retest=True).exit_code, cluster.ran) == (0, {"n1", "n2", "n3"})
    assert cluster.states()[:2] == [("qualified", "night1", "busy"), ("qualified", "night2", None)]
    assert cluster.nodes["n0"].tested == first.started
    assert cluster.junit.find(".//testcase[@name='n0']/skipped") is not None
    assert cluster.junit.getroot().get("errors") == "0"


def test_a_night_without_a_free_node_is_a_pass_only_while_some_pass_stands(cluster):
    cluster.busy = set(cluster.names)
    assert cluster.night().exit_code == 3
    cluster.busy.remove("n2")
    assert (cluster.night().exit_code, cluster.ran) == (0, {"n2"})
    cluster.busy.add("n2")
    results = cluster.night()
    assert (results.exit_code, results.reason.split(";")[0]) == (
        0,
        "no node was tested in this run",
    )
    assert cluster.night(profile="burn-in").exit_code == 3


@pytest.mark.parametrize(
    "memory", [{}, {"remembers": "history"}, {"remembers": False, "label": True}]
)
def test_every_node_has_its_turn_though_one_stays_bad(cluster, memory):
    cluster.names.append("n4")
    cluster.faults = {"n0": Fault("wrong", needs=lambda asked: asked.seconds >= 600)}
    cluster.night(duration=600, **memory)
    turns = []
    for _ in range(4):
        assert cluster.night(max_nodes=2, **memory).exit_code == 1
        turns.append(" ".join(sorted(cluster.ran)))
    assert turns == ["n0 n1", "n2 n3", "n0 n4", "n1 n2"]


@pytest.mark.parametrize("how", ["preempted", "taken"])
def test_a_node_that_other_work_takes_keeps_its_pass_and_its_partner_runs_again(cluster, how):
    cluster.night(label=True)
    label = cluster.labels["n1"]
    getattr(cluster, how)["n1"] = 1
    assert cluster.night(label=True).exit_code == 0
    why = "busy" if how == "taken" else how
    assert cluster.states()[:2] == [("qualified", "night2", None), ("qualified", "night1", why)]
    assert cluster.labels["n1"] == label


def test_all_jobs_may_give_way_and_the_others_still_run(cluster):
    cluster.taken = {"n0": 1, "n2": 1}
    assert (cluster.night().exit_code, cluster.ran) == (0, {"n1", "n3"})


def test_a_last_round_that_is_preempted_leaves_passes_with_a_caveat(cluster):
    cluster.preempted = {"n1": 3}
    results = cluster.night()
    assert (results.exit_code, set(cluster.states())) == (0, {("qualified", "night1", None)})
    assert "only in small groups" in cluster.nodes["n1"].caveat


@pytest.mark.parametrize(("fault", "code"), [("crash", 1), ("evicted", 3), ("not ready", 3)])
def test_a_node_that_is_lost_was_not_preempted(cluster, fault, code):
    cluster.night()
    cluster.faults, cluster.broken = {"n1": Fault(fault)}, {"n1"} if fault == "not ready" else set()
    assert cluster.night().exit_code == code
    assert (cluster.nodes["n1"].deferred, cluster.nodes["n1"].run) in ((None, ""), (None, "night2"))


def test_a_crash_beside_a_preemption_still_counts(cluster):
    cluster.faults, cluster.preempted = {"n1": Fault("crash")}, {"n0": 1}
    assert (cluster.night().exit_code, cluster.states()[1]) == (1, ("failed", "night1", None))


def test_a_lone_free_node_waits_if_an_expectation_takes_two(cluster):
    cluster.busy = {"n1", "n2", "n3"}
    cluster.night(expect=["pair_bandwidth>=1"])
    assert cluster.states()[0] == ("untested", "", "busy")


@pytest.mark.parametrize("remembers", [True, False, "history"])
def test_only_a_test_as_hard_as_the_failed_one_lifts_a_quarantine(cluster, remembers):
    def night(duration):
        return cluster.night(remembers, quarantine=True, duration=duration)

    cluster.faults = {"n1": Fault("wrong", needs=lambda asked: asked.seconds >= 600)}
    assert (night(600).caveats[0], cluster.marked) == ("quarantined: n1", ["n1"])
    assert json.loads(cluster.standings["n1"].mark.record)["run"] == "night1"
    assert (night(60).exit_code, cluster.marked, "n1" in cluster.ran) == (1, ["n1"], True)
    assert cluster.nodes["n1"].quarantined
    cluster.faults = {}
    assert (night(60).exit_code, cluster.marked) == (1, ["n1"])
    last = night(600)
    assert (last.exit_code, last.caveats[0], cluster.marked) == (0, "back in service: n1", [])
    assert not cluster.nodes["n1"].quarantined


def test_a_history_finds_new_nodes_and_others_than_the_runs_do_not_fail_it(cluster):
    cluster.faults = {"n1": Fault("wrong")}
    cluster.night("history")
    cluster.names = ["n2", "n3", "new"]
    results = cluster.night("history", idle=False)
    assert (results.exit_code, list(cluster.nodes)) == (0, cluster.names)
    assert [node.run for node in results.nodes] == ["night1", "night1", "night2"]
    cluster.names, cluster.busy = ["n1", "n2"], {"n1"}
    assert cluster.night("history").exit_code == 1
    with pytest.raises(UsageError, match="give only one"):
        cluster.night("history", previous=cluster.folder / "1" / "results.json")


def test_an_older_pass_does_not_lift_a_quarantine(cluster):
    cluster.night()
    cluster.faults = {"n1": Fault("wrong")}
    cluster.night(quarantine=True)
    cluster.busy = {"n1"}
    old = cluster.folder / "1" / "results.json"
    assert cluster.night(False, previous=old, quarantine=True, idle=False).exit_code == 1
    assert cluster.marked == ["n1"]


@pytest.mark.parametrize("remembers", [True, False, "history"])
def test_a_waiver_lifts_no_quarantine(cluster, remembers):
    cluster.faults = {"n1": Fault("wrong")}
    cluster.night(remembers, quarantine=True)
    waivers = [{"case": case, "reason": "known"} for case in CASES]
    results = cluster.night(remembers, quarantine=True, waivers=waivers)
    assert (cluster.nodes["n1"].verdict.value, cluster.marked) == ("qualified", ["n1"])
    assert "a waiver does not lift the quarantine of n1" in results.caveats
    cluster.faults = {}
    cluster.night(remembers, quarantine=True, waivers=waivers)
    assert cluster.marked == []


def test_slow_nodes_that_are_tested_by_themselves_are_held_to_the_historys_speeds(cluster):
    cluster.names = ["n1", "n2"]
    cluster.faults = dict.fromkeys(cluster.names, Fault("slow"))
    Nights(cluster.folder / "history.db", 8).run(day=0, faults=cluster.faults)
    assert cluster.night("history").exit_code == 1
    cluster.faults = {}
    assert cluster.night("history").exit_code == 0


def test_a_clock_that_was_ahead_costs_no_node_its_turn(cluster):
    Nights(cluster.folder / "history.db", 2).qualify(day=9000)
    turns = []
    for _ in range(4):
        cluster.night("history", max_nodes=2)
        turns.append(" ".join(sorted(cluster.ran)))
    assert turns == ["n0 n1", "n2 n3"] * 2


def test_a_history_that_is_new_is_said_to_be(cluster, capsys):
    for is_new in (True, False):
        cluster.night("history")
        assert ("has no verdict yet" in " ".join("".join(capsys.readouterr()).split())) == is_new


def test_past_the_limit_none_is_marked_and_the_report_says_why(cluster):
    cluster.faults = dict.fromkeys(["n1", "n2"], Fault("wrong"))
    assert "2 failed nodes would pass the limit of 1" in cluster.night(quarantine=True).caveats[0]
    assert cluster.marked == []
    cluster.night(quarantine=True, max_quarantine=2)
    assert cluster.marked == ["n1", "n2"]


def test_missing_rights_stop_the_run_before_any_job(cluster):
    cluster.may_mark = False
    results = cluster.night(quarantine=True)
    assert (results.exit_code, "you may not" in results.reason, cluster.ran) == (3, True, set())


@pytest.mark.parametrize("given", [{"max_nodes": 2}, {"max_quarantine": 0}, {"quarantine": True}])
def test_an_option_that_would_do_nothing_is_refused(given):
    with pytest.raises(UsageError, match=r"has no use without|needs --on k8s"):
        qualification.Qualification(load(given), Terminal())

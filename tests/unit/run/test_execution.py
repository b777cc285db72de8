"""A whole run, of nodes that replay their records and then go on for ever."""

import signal
from dataclasses import replace

import pytest

from meshproof.analysis.fleet import previous
from meshproof.analysis.last_records import with_last_records
from meshproof.analysis.record_set import RecordSet
from meshproof.core.drift import Drift
from meshproof.core.measurements import MATMUL, Measurements, Reading
from meshproof.core.records import RUNNER, CaseEnded, Entry, HistoryUpdated, RankStatus, encode
from meshproof.launchers.events import Created, Line
from meshproof.launchers.registry import LAUNCHERS
from meshproof.reports.terminal import Terminal
from meshproof.run.execution import run
from meshproof.store import loading
from meshproof.store.history import History
from tests.settings import load
from tests.streams import on_ranks, whole_run
from tests.synthetic import healthy

WAIVER = {"case": "a", "reason": "known"}


class Endless:
    """It hangs up on a runner that is still there after a few polls."""

    def __init__(self, streams):
        self.streams, self.polls, self.stopped = streams, 0, False

    def given(self, settings, name):
        self.settings = settings
        return self

    def start(self):
        pass

    def poll(self, seconds):
        self.polls += 1
        if self.polls > 3:
            signal.raise_signal(signal.SIGHUP)
        lines = (
            Line(node, encode("r", node, number, record).encode())
            for node, records in self.streams.items()
            for number, record in enumerate(records[:-1])
        )
        return [Created(), *lines]

    def stop(self):
        self.stopped = True


@pytest.fixture
def replay(monkeypatch, tmp_path):
    def replayed(streams, on="local", **options):
        launch = Endless(streams)
        monkeypatch.setattr(LAUNCHERS[on], "launch", launch.given)
        settings = load({"on": on, "name": "r", "nodes": 2, "out": tmp_path, **options})
        return run(settings, Terminal()), launch

    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield replayed
    signal.signal(signal.SIGHUP, usual)


def with_a_straggler():
    def timed(record):
        if not isinstance(record, CaseEnded):
            return record
        speeds = {o.ranks[0]: 100.0 if o.ranks[0] else 10.0 for o in record.outcomes}
        readings = (Reading(rank, {MATMUL: v}, slow_below=0.8) for rank, v in speeds.items())
        return replace(record, measures=Measurements(tuple(readings)))

    return {node: list(map(timed, each)) for node, each in whole_run({"a::b": []}).items()}


@pytest.mark.parametrize(("on", "goes_on"), [("local", False), ("k8s", True)])
def test_a_hang_up_is_incomplete_and_spares_a_run_that_can_be_attached(replay, on, goes_on):
    results, launch = replay(whole_run({"a::b": []}), on)
    assert (results.exit_code, "hung up" in results.reason) == (3, True)
    assert ("meshproof attach r" in results.reason, launch.stopped) == (goes_on, not goes_on)


def test_fail_fast_stops_for_a_straggler(replay):
    results, launch = replay(with_a_straggler(), fail_fast=True)
    assert (results.exit_code, results.cases[0].culprits, launch.stopped) == (1, (0,), True)
    assert "--fail-fast" in results.problems[0]


@pytest.mark.parametrize("options", [{}, {"fail_fast": True, "waivers": [WAIVER]}])
def test_a_run_otherwise_goes_on_after_a_straggler(replay, options):
    results, _ = replay(with_a_straggler(), **options)
    assert (results.cases[0].slow, "hung up" in results.problems[0]) == (True, True)


@pytest.mark.parametrize(("case", "stops"), [("a::b", False), ("c::d", True)])
def test_fail_fast_stops_only_for_a_failure_that_is_not_waived(replay, case, stops):
    options = {"fail_fast": True, "waivers": [WAIVER]}
    results, launch = replay(whole_run({case: on_ranks([1], RankStatus.FAILED)}), **options)
    assert not launch.settings.limits.fail_fast
    assert ("--fail-fast" in results.problems[0], results.exit_code == 1) == (stops, stops)


@pytest.mark.parametrize(("expires", "label"), [("", "known"), ("2020-01-01", "FAIL")])
def test_the_terminal_shows_a_waived_case_as_the_reports_do(replay, capsys, expires, label):
    failing = whole_run({"a::b": on_ranks([1], RankStatus.FAILED)})
    replay(failing, waivers=[WAIVER | {"expires": expires}])
    lines = capsys.readouterr().out.splitlines()
    assert next(line.split()[0] for line in lines if "a::b" in line) == label


def test_a_run_is_kept_and_its_logs_give_its_drifts(replay, tmp_path, monkeypatch):
    drift = Drift("gpu-0", 0, "GPU 0", "", MATMUL, 0.1, 100.0, 90.0, "2026-12-01T00:00:00+00:00")
    path = tmp_path / "history.db"
    monkeypatch.setattr(History, "drifts", lambda _: [drift, replace(drift, node="other")])
    results, _ = replay(with_a_straggler(), fail_fast=True, history=path)
    assert previous.known(History(path).earlier())["gpu-0"].verdict.value == "failed"
    assert results.drifts == (drift,)
    assert loading.read([str(tmp_path / "logs")]) == results


def test_a_run_that_goes_on_is_left_for_attach_to_keep(replay, tmp_path):
    path = tmp_path / "history.db"
    results, _ = replay(whole_run({"a::b": []}), on="slurm", history=path)
    assert f"--history={path}" in results.reason
    assert History(path).earlier() is None


def test_a_pass_that_cannot_be_kept_is_incomplete():
    updated = HistoryUpdated(problem="the disk is full")
    record_set = RecordSet()
    record_set.add(Entry("r", RUNNER, 0, updated))
    results = with_last_records(healthy(), record_set)
    assert (results.exit_code, results.reason) == (3, updated.problem)

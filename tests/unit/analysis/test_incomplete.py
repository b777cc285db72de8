"""A run that is not whole names the nodes that it is about, and is not ended too soon."""

import itertools
import time

import pytest

from meshproof.core.records import (
    RUNNER,
    ConnectionProbe,
    End,
    NodesAbsent,
    NodeSetup,
    NodeStarted,
    RunStarted,
    encode,
)
from meshproof.launchers.events import Behind, Line, Progress, exited
from meshproof.launchers.registry import LAUNCHERS
from meshproof.reports.terminal import Terminal
from meshproof.run import execution
from tests.settings import load
from tests.streams import aggregate_streams, lines_of, whole_run


def hello(node):
    return NodeStarted("0.1.0", f"gpu-{node}", 3, 1.7e9)


@pytest.mark.parametrize(
    ("allowed", "name", "problem"),
    [
        (("gpu-0", "gpu-1", "gpu-2"), None, None),
        (("gpu-0", "gpu-7"), None, "it ran on gpu-1, which --node did not name"),
        ((), "gpu-0", "several of the run's nodes were in truth one: gpu-0"),
    ],
)
def test_a_run_on_other_nodes_than_were_asked_for_cannot_pass(allowed, name, problem):
    runner = {RUNNER: [RunStarted("0.1.0", "k8s", 2, 1.7e9, (), allowed), End()]}
    results = aggregate_streams(whole_run({"a::b": []}, name=name) | runner)
    assert results.problems == ((problem,) if problem else ())
    assert results.exit_code == (3 if problem else 0)


def test_a_nodes_own_problem_names_it_unless_every_node_has_it():
    def reason(failing):
        ends = {node: [End("this node has no accelerator")] for node in failing}
        return aggregate_streams({n: [hello(n), *ends.get(n, [])] for n in range(3)}).reason

    assert reason([1]) == "gpu-1: this node has no accelerator"
    assert reason([0, 1, 2]) == "this node has no accelerator"


def test_the_node_with_fewer_devices_than_the_rest_is_named_first():
    streams = {n: [hello(n), NodeSetup("cuda", 8 - (n == 1)), End("they differ")] for n in range(3)}
    assert aggregate_streams(streams).reason.endswith(
        "7 cuda ranks on gpu-1; 8 cuda ranks on gpu-0, gpu-2"
    )


class StandInLauncher:
    """Gives each batch of events in its turn, with a quiet spell after each."""

    def __init__(self, *batches):
        self.polls = iter([events for batch in batches for events in (batch, [], [], [])])

    def poll(self, seconds):
        events = next(self.polls)
        time.sleep(0 if events else seconds)
        return events

    def start(self):
        pass

    stop = start


def test_a_node_that_node_0_sent_away_does_not_end_the_run_before_a_cut_is_known(
    monkeypatch, tmp_path
):
    def life(node, *records):
        whole = enumerate([hello(node), *records, End("no meeting")])
        return [*(Line(node, encode("r", node, n, r).encode()) for n, r in whole), exited(node, 3)]

    launcher = StandInLauncher(
        life(0, NodesAbsent((2,))) + life(1), life(2, ConnectionProbe({"0": "timed out"}))
    )
    monkeypatch.setattr(LAUNCHERS["local"], "launch", lambda *_: launcher)
    results = execution.run(load({"nodes": 3, "name": "r", "out": tmp_path}), Terminal())
    assert results.reason == "gpu-0 and gpu-2 cannot connect: timed out"


def test_a_launcher_that_only_complains_does_not_keep_the_run_alive(monkeypatch, tmp_path):
    launcher = StandInLauncher()
    greeting = [Line(0, encode("r", 0, 0, hello(0)).encode())]
    launcher.polls = itertools.chain([greeting], itertools.repeat([Progress("no route to host")]))
    monkeypatch.setattr(LAUNCHERS["local"], "launch", lambda *_: launcher)
    settings = load({"nodes": 3, "name": "r", "out": tmp_path, "silence_timeout": 0.01})
    reason = execution.run(settings, Terminal()).reason
    assert reason.startswith("nothing was heard from gpu-0")
    assert reason.endswith("no route to host")


def test_silence_is_not_counted_while_the_launcher_cannot_see(monkeypatch, tmp_path):
    lines = [Line(0, line.encode()) for line in lines_of(whole_run({"a::b": []}, nodes=1), "r")]
    launcher = StandInLauncher([lines[0], Behind(True)], [*lines[1:], exited(0, 0)])
    monkeypatch.setattr(LAUNCHERS["local"], "launch", lambda *_: launcher)
    settings = load({"name": "r", "out": tmp_path, "silence_timeout": 0.01})
    assert execution.run(settings, Terminal()).exit_code == 0


def test_a_node_that_ends_before_the_meeting_ends_the_run_however_busy_the_rest(
    monkeypatch, tmp_path
):
    launcher = StandInLauncher()
    launcher.polls = itertools.chain([[exited(1, 127)]], itertools.repeat([Line(0, b"")]))
    monkeypatch.setattr(LAUNCHERS["local"], "launch", lambda *_: launcher)
    results = execution.run(load({"nodes": 2, "out": tmp_path}), Terminal())
    assert results.reason == "node rank 1 exited with code 127"

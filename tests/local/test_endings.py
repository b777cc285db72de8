"""Runs that are cut short from outside: the runner or a node is stopped, frozen or killed."""

import contextlib
import signal

import psutil
import pytest

from tests.support import REPORTS, Running, eventually, staged


@pytest.fixture
def under_way(tmp_path):
    """Starts a run and returns it, with all its processes, once its second case is running."""
    started = []

    def start(*arguments):
        run = Running(["run", "--ranks-per-node=1", *staged("endless"), *arguments], tmp_path)
        started.append(psutil.Process(run.process.pid))
        run.wait_for_log("] under way")
        started.extend(started[0].children(recursive=True))
        return run, started[1:]

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def assert_all_end(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    eventually(lambda: not any(map(alive, processes)), "the run's processes to end", 60)


def supervisor(processes, node):
    (found,) = (process for process in processes if f"--name=node{node}" in process.cmdline())
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_an_interrupted_run_reports_and_cleans_up(under_way, number):
    run, processes = under_way()
    run.process.send_signal(number)
    ran = run.finish()
    assert ran.code == 128 + number
    assert ran.results["verdict"] == "incomplete"
    assert ran.results["reason"] == f"interrupted by {number.name}"
    assert list(ran.statuses().values()) == ["passed", "not_run", "not_run"]
    assert all((ran.out / name).exists() for name in REPORTS)
    assert_all_end(processes)


def test_a_killed_runner_leaves_no_rank_and_no_earlier_pass(under_way, tmp_path):
    earlier = tmp_path / "results" / "junit.xml"
    earlier.parent.mkdir()
    earlier.write_text('<?xml version="1.0"?>\n<testsuites name="meshproof" failures="0"/>')
    run, processes = under_way("--nodes=2")
    run.process.kill()
    run.finish()
    assert_all_end(processes)
    assert not earlier.exists()


@pytest.mark.parametrize(
    ("node", "number"), [(0, signal.SIGSTOP), (1, signal.SIGSTOP), (0, signal.SIGKILL)]
)
def test_a_node_that_goes_silent_is_named(under_way, node, number):
    run, processes = under_way("--nodes=2", "--silence-timeout=5")
    supervisor(processes, node).send_signal(number)
    ran = run.finish()
    assert ran.code == 1
    assert list(ran.statuses().values()) == ["passed", "error", "not_run"]
    assert ran.case("endless::test_endless")["message"].startswith(f"node{node} ")
    assert [(s["kind"], s["nodes"]) for s in ran.results["suspects"]] == [("node", [f"node{node}"])]
    assert_all_end(processes)


def test_a_node_that_is_told_to_stop_is_not_condemned(under_way):
    run, processes = under_way("--nodes=2")
    supervisor(processes, 1).terminate()
    ran = run.finish()
    assert (ran.code, ran.results["reason"]) == (3, "node1 was told to stop")
    assert {node["verdict"] for node in ran.results["nodes"]} == {"untested"}

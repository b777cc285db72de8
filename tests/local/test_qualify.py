"""A fleet of real local nodes, of which one miscomputes."""

import shutil
import signal

import psutil
import pytest

from tests.support import STAGED, Running, eventually, meshproof

FLEET = ("qualify", "--on=local", "--device=cpu", "--ranks-per-node=1")
CASES = ("-k", "test_matmul[float32] or test_pairs", "--max-bytes=64KiB")


def verdicts(ran):
    return {node["name"]: node["verdict"] for node in ran.results["nodes"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    faulty = (f"--checks={STAGED / 'bad_node.py'}", "--env=BAD_NODE=node3")
    return meshproof(*FLEET, *CASES, *faulty, "--nodes=4", folder=tmp_path_factory.mktemp("fleet"))


def test_the_bad_node_alone_fails_and_after_its_repair_qualifies(first, tmp_path):
    assert (first.code, first.results["rounds"]) == (1, 3), first.output
    assert (first.out / "good-nodes.txt").read_text() == "node0\nnode1\nnode2\n"
    assert verdicts(first)["node3"] == "failed"
    assert first.case("test_matmul")["culprits"] == [3]
    assert [(s["nodes"], s["ranks"]) for s in first.results["suspects"]] == [(["node3"], [3])]
    assert first.results["sweeps"][0]["nodes"] == ["node0", "node1", "node2"]

    for source in (first.out / "results.json", first.out / "logs"):
        again = meshproof("report", source, folder=tmp_path / "again")
        assert (again.code, again.results) == (1, first.results)

    shutil.copytree(first.out, tmp_path / "results")
    earlier = ("--previous=results/results.json", "--baseline=results/results.json")
    after = meshproof(*FLEET, *CASES, *earlier, folder=tmp_path)
    assert (after.code, after.results["rounds"]) == (0, 1), after.output
    assert (after.out / "cleared-nodes.txt").read_text() == "node3\n"
    assert after.statuses()["baseline::no_regression"] == "passed"
    assert [past["verdict"] for past in after.results["nodes"][3]["history"]] == ["failed"]
    assert sorted(path.name for path in (after.out / "logs").iterdir()) == ["r1-1", "runner.log"]
    assert (
        meshproof("report", after.out / "logs", folder=tmp_path / "again").results == after.results
    )


def test_a_signal_writes_the_reports_and_starts_no_further_job(tmp_path):
    running = Running([*FLEET, *CASES, "--nodes=4", "--max-parallel=1"], tmp_path)
    running.wait_for((running.out / "logs/r1-1/node-1.log").exists, "the first group")
    nodes = psutil.Process(running.process.pid).children()
    running.process.send_signal(signal.SIGTERM)
    ran = running.finish()
    assert (ran.code, ran.results["verdict"]) == (143, "incomplete"), ran.output
    assert list(verdicts(ran).values()) == ["untested"] * 4
    assert not (ran.out / "logs/r1-2").exists()
    eventually(lambda: not any(node.is_running() for node in nodes), "the nodes to end", 20)


def test_a_plan_starts_and_writes_nothing(tmp_path):
    ran = meshproof(*FLEET, "--nodes=5", "--plan", folder=tmp_path)
    assert ran.code == 0, ran.output
    assert "  node0, node1, node2\n  node3, node4\n" in ran.output
    assert not ran.out.exists()


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--on=docker", "`meshproof run --on docker`"),
        ("--label", "--label has no use with --on local"),
        ("--previous=selftest.json", "is a selftest's"),
    ],
)
def test_wrong_usage_says_what_to_do(tmp_path, option, said):
    selftest = '{"schema": 1, "run": "x", "verdict": "fail", "reason": "", "selftest": true}'
    (tmp_path / "selftest.json").write_text(selftest)
    ran = meshproof(*FLEET, option, folder=tmp_path)
    assert (ran.code, said in ran.output) == (2, True), ran.output

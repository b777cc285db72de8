"""`meshproof gate` on each node of a job, started by Kubeflow's variables."""

import signal
import socket
import sys

import pytest

from tests.support import MESHPROOF, REPORTS, STAGED, Running, meshproof

# Without SO_REUSEADDR, which would hide a connection that lingers on the port.
AFTERWARDS = """
import os, socket, psutil
if os.environ["PET_NODE_RANK"] == "0":
    socket.socket().bind(("127.0.0.1", int(os.environ["MASTER_PORT"])))
every = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
ours = (each for each in every if each.get("OF_THIS_TEST") == os.environ["OF_THIS_TEST"])
ranks = [each for each in ours if "MESHPROOF_JOB" in each]
print("training as", os.getpid(), "beside", len(ranks), "ranks")
raise SystemExit(7)
"""


@pytest.fixture
def start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started = []

    def start_node(node, *arguments, nodes=2, command=MESHPROOF, **variables):
        env = {"PET_NNODES": str(nodes), "PET_NPROC_PER_NODE": "1", "PET_NODE_RANK": str(node)}
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OF_THIS_TEST": str(port)}
        env |= {"MESHPROOF_NODE_NAME": f"gpu-{node}", **variables}
        folder = tmp_path / f"node{node}"
        started.append(Running(["gate", "--device=cpu", *arguments], folder, env, command))
        return started[-1]

    yield start_node
    for node in started:
        node.process.kill()


def last_lines(ran, count=1):
    return tuple(ran.output.splitlines()[-count:])


def test_on_a_pass_each_node_becomes_the_command_with_the_port_and_devices_free(start, tmp_path):
    command = ("-mfabric", "--", sys.executable, "-c", AFTERWARDS)
    nodes = [start(node, *command, MESHPROOF_NODE_NAME="shared") for node in (0, 1)]
    first, second = ran = [node.finish() for node in nodes]
    for each, node in zip(ran, nodes, strict=True):
        assert each.code == 7, each.output
        assert last_lines(each) == (f"training as {node.process.pid} beside 0 ranks",)
        assert "@mp" not in each.output
    assert last_lines(first, 3)[:2] == last_lines(second, 3)[:2]
    passed = {case for case, status in first.statuses().items() if status == "passed"}
    assert {"fabric::test_pairs", "fabric::test_collective[world-all_reduce_sum]"} <= passed
    assert all((first.out / report).exists() for report in REPORTS)
    assert not second.out.exists()
    assert meshproof("report", first.out / "logs", folder=tmp_path).results == first.results


def test_a_corrupting_rank_stops_both_nodes_and_both_name_it(start):
    arguments = (f"--checks={STAGED / 'bad_node.py'}", "-mdevice", "--", "touch", "trained")
    nodes = [start(node, *arguments, BAD_NODE="gpu-1") for node in (0, 1)]
    healthy, bad = (node.finish() for node in nodes)
    assert (healthy.code, bad.code) == (1, 4)
    assert last_lines(healthy, 3) == last_lines(bad, 3)
    assert last_lines(bad, 3)[0].startswith("failed: device::test_matmul[float32]")
    assert last_lines(bad)[0].startswith("FAIL gpu-1, CPU process 0: wrong arithmetic in a matrix")
    assert last_lines(bad)[0].endswith("at fault: gpu-1")
    assert (healthy.out / "bad-nodes.txt").read_text() == "gpu-1\n"
    assert not list(healthy.out.parent.parent.glob("*/trained"))


def test_all_name_an_absent_node_when_the_first_timeout_runs_out(start):
    leader = start(0, "--timeout=1h", nodes=3)
    leader.wait_for(lambda: "led by" in leader.output, "node 0 started")
    ran = [start(2, "--timeout=3", nodes=3).finish(), leader.finish()]
    assert [each.code for each in ran] == [3, 3]
    assert {last_lines(each) for each in ran} == {("INCOMPLETE node rank 1 never arrived",)}
    assert (ran[1].out / "untested-nodes.txt").read_text() == "gpu-0\ngpu-2\n"


def test_a_missing_node_0_is_named(start):
    ran = start(1, "--timeout=0.5").finish()
    assert (ran.code, last_lines(ran)) == (3, ("INCOMPLETE node rank 0 never arrived",))


def test_a_node_that_cannot_take_part_tells_the_others_at_once(start):
    nodes = [start(0, "--timeout=1h"), start(1, "--timeout=1h", "--", "no-such-trainer")]
    ran = [node.finish() for node in nodes]
    assert [each.code for each in ran] == [3, 2]
    ((line,),) = set(map(last_lines, ran))
    assert line.startswith("INCOMPLETE gpu-1: the command 'no-such-trainer' is not found")


def test_a_signal_ends_the_gate_with_reports_and_without_the_command(start):
    leader = start(0, "--", "touch", "trained")
    leader.wait_for(lambda: leader.out.exists(), "node 0 started")
    leader.process.send_signal(signal.SIGTERM)
    ran = leader.finish()
    assert (ran.code, ran.results["reason"]) == (143, "gpu-0 was told to stop")
    assert not (ran.out.parent / "trained").exists()


@pytest.mark.parametrize(("missing", "written"), [("", REPORTS), ("junit_xml", ["results.json"])])
def test_it_needs_none_of_the_runners_other_libraries(start, missing, written):
    names = ["docker", "kubernetes", "pydantic", "requests", "rich", "typer", "yaml", missing]
    code = f"import sys; sys.modules.update(dict.fromkeys({names})); import meshproof.__main__ as m"
    ran = start(0, "--timeout=0.1", command=[sys.executable, "-c", f"{code}; m.main()"]).finish()
    assert ran.code == 3, ran.output
    assert [report for report in REPORTS if (ran.out / report).exists()] == list(written)


def test_a_users_own_file_is_not_written_over(start, tmp_path):
    (mine := tmp_path / "node0/results/bad-nodes.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    ran = start(0, nodes=1).finish()
    assert (ran.code, mine.read_text()) == (2, "mine")
    assert "bad-nodes.txt is in the way" in last_lines(ran)[0]

"""Nodes of a gate in one process, so that a test can change what they find and when time is up."""

import asyncio
import socket
from dataclasses import replace

import pytest

from meshproof.gate import console, options
from meshproof.gate.node import GateNode
from meshproof.node.supervisor import layout
from meshproof.store import results_file
from tests.streams import aggregate_streams, whole_run

LAGGING = """
import time
import torch.distributed as dist

def test_lagging(world):
    dist.barrier()
    if world.rank == 1:
        time.sleep(2)
        print("alone by now")
        time.sleep(3600)
"""


@pytest.fixture
def message(tmp_path, monkeypatch):
    """Stands in for the file that a kubelet gives a container."""
    monkeypatch.setattr(console, "TERMINATION_LOG", tmp_path / "termination-log")
    console.TERMINATION_LOG.touch()
    return console.TERMINATION_LOG


@pytest.fixture
def nodes(tmp_path, message):
    with socket.create_server(("127.0.0.1", 0)) as free:
        common = [f"--port={free.getsockname()[1]}", "--address=127.0.0.1", f"--out={tmp_path}"]

    def make(count, *flags):
        places = ([f"--nodes={count}", f"--node-rank={n}", f"--name=gpu-{n}"] for n in range(count))
        return [GateNode(options.parse([*common, *flags, *place], {})) for place in places]

    return make


def run(*work):
    async def together():
        return await asyncio.gather(*work)

    return asyncio.run(together())


@pytest.mark.parametrize(
    ("gpus", "codes", "bad"), [((8, 7, 8), [1, 4, 1], "gpu-1\n"), ((7, 7), [2, 2], "")]
)
def test_a_node_is_at_fault_for_a_missing_gpu_only_if_others_have_theirs(
    nodes, monkeypatch, tmp_path, message, gpus, codes, bad
):
    async def find(given):
        return layout.choose(given, "cuda", gpus[given.node_rank])

    monkeypatch.setattr(layout, "find", find)
    assert run(*(node.run() for node in nodes(len(gpus), "--ranks-per-node=8"))) == codes
    assert (tmp_path / "bad-nodes.txt").read_text() == bad
    assert "8 ranks need as many accelerators, and torch finds 7" in message.read_text()


def test_the_results_of_a_fleet_outlast_a_gate_in_their_folder(nodes, tmp_path):
    results = replace(aggregate_streams(whole_run({"a::test_b": []})), of_fleet=True)
    fleet = {"results.json": results_file.render(results), "bad-nodes.txt": "gpu-9\n"}
    for name, text in fleet.items():
        (tmp_path / name).write_text(text)
    (node,) = nodes(1, f"--checks={tmp_path / 'missing.py'}")
    assert run(node.run()) == [2]
    assert {name: (tmp_path / name).read_text() for name in fleet} == fleet
    assert (tmp_path / "gate/bad-nodes.txt").read_text() == ""


def test_when_time_runs_out_in_a_case_a_lagging_rank_is_told_of_and_not_blamed(
    nodes, tmp_path, capfd, message
):
    (tmp_path / "lagging.py").write_text(LAGGING)
    checks = (f"--checks={tmp_path / 'lagging.py'}", "-mlagging")
    (node,) = nodes(1, "--device=cpu", "--ranks-per-node=2", *checks)

    async def end_the_time():
        while "alone by now" not in capfd.readouterr().out and not node.log.ended:
            await asyncio.sleep(0.1)
        node.coordinator._deadline = 0

    assert run(node.run(), end_the_time())[0] == 3
    assert message.read_text().startswith(
        "INCOMPLETE the --timeout of 600 s ran out during lagging::test_lagging, "
        "while the others waited for rank 1 on gpu-0"
    )
    assert (tmp_path / "bad-nodes.txt").read_text() == ""


def test_a_termination_message_fits_what_a_kubelet_reads_and_is_left_only_in_a_pod(message):
    console.leave_termination_message("FAIL.", "é" * 5000)
    assert message.read_text() == "FAIL.\n" + "é" * 2045
    message.unlink()
    console.leave_termination_message("FAIL")
    assert not message.exists()

"""`meshproof-node` with no runner, and `meshproof report` on what it printed."""

import socket

import pytest

from tests.support import NODE, Running, meshproof, staged


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def start(tmp_path, port):
    """Starts a node as Kubeflow would, by its variables."""
    started = []

    def start_node(node, *arguments, nodes=2, token="shared"):
        env = {
            "PET_NNODES": str(nodes),
            "PET_NPROC_PER_NODE": "1",
            "PET_NODE_RANK": str(node),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "RANK": str(node),
            "WORLD_SIZE": "99",
            "MESHPROOF_NODE_NAME": f"gpu-{node}",
            "MESHPROOF_TOKEN": token,
        }
        started.append(Running(arguments, tmp_path / f"node{len(started)}", env, command=NODE))
        return started[-1]

    yield start_node
    for node in started:
        node.process.kill()


def report(nodes, folder):
    return meshproof("report", *(node.log for node in nodes), folder=folder)


def test_nodes_pass_and_their_logs_read_with_kubectls_prefixes(start, port, tmp_path):
    arguments = [*staged("endless"), "-k", "test_first"]
    leader = start(0, *arguments)

    def stranger_gets_in():
        with socket.socket() as stranger:
            return stranger.connect_ex(("127.0.0.1", port)) == 0 and stranger.send(b"GET /\r\n\r\n")

    leader.wait_for(stranger_gets_in, "node 0 listened")
    nodes = [leader, start(1, *arguments)]
    assert [node.finish().code for node in nodes] == [0, 0]
    saved = tmp_path / "saved.txt"
    saved.write_text(
        "".join(
            f"[pod/run-{index}/meshproof] 2026-01-01T00:00:00.123456789Z {line}\r\n"
            for index, node in enumerate(nodes)
            for line in node.output.splitlines()
        ),
        encoding="utf-16",
    )
    ran = meshproof("report", saved, folder=tmp_path)
    assert ran.code == 0
    assert [rank["node"] for rank in ran.results["ranks"]] == ["gpu-0", "gpu-1"]
    half = report(nodes[:1], tmp_path)
    assert (half.code, half.results["reason"]) == (3, "there is no record from node rank 1")


def test_every_node_exits_1_when_one_rank_fails(start, tmp_path):
    arguments = [*staged("troubles"), "-k", "exception-rank0-strike"]
    nodes = [start(node, *arguments) for node in (0, 1)]
    assert [node.finish().code for node in nodes] == [1, 1]
    assert report(nodes, tmp_path).code == 1


def test_a_node_that_never_arrives_is_named(start, tmp_path):
    nodes = [start(node, "--device=cpu", "--start-timeout=6", nodes=3) for node in (0, 1)]
    assert [node.finish().code for node in nodes] == [3, 3]
    assert report(nodes, tmp_path).results["reason"] == "node rank 2 never arrived"


def test_a_missing_node_0_is_named(start, port, tmp_path):
    node = start(1, "--device=cpu", "--start-timeout=1")
    assert node.finish().code == 3
    assert f"127.0.0.1:{port}: connection refused" in node.output
    assert report([node], tmp_path).results["reason"] == "node rank 0 never arrived"


def test_a_node_without_the_token_is_kept_out(start, port, tmp_path):
    arguments = ["--device=cpu", "--start-timeout=3"]
    nodes = [start(0, *arguments), start(1, *arguments, token="another")]
    assert [node.finish().code for node in nodes] == [3, 3]
    reason = report(nodes, tmp_path).results["reason"]
    assert reason.startswith(f"gpu-0 and gpu-1 cannot connect: 127.0.0.1:{port}")


def test_a_flag_from_a_later_runner_is_refused_in_a_record(start, tmp_path):
    node = start(0, "--from-the-future", nodes=1)
    assert node.finish().code == 2
    assert "does not take --from-the-future" in report([node], tmp_path).results["reason"]

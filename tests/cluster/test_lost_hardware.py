"""Ranks, nodes and links that fail under a run on a real cluster."""

import contextlib
import os
import shutil
import subprocess

import docker
import pytest

from tests.support import STAGED, Running


@pytest.fixture(scope="module")
def staged_image(image, tmp_path_factory):
    """The image, with the misbehaving checks as two more families."""
    folder, tag = tmp_path_factory.mktemp("staged"), f"{image}-staged"
    for family in ("troubles", "endless"):
        shutil.copy(STAGED / f"{family}.py", folder)
    (folder / "Dockerfile").write_text(f"FROM {image}\nCOPY *.py /opt/meshproof/src/suite/checks/")
    with contextlib.closing(docker.from_env()) as engine:
        engine.images.build(path=str(folder), tag=tag, rm=True)
        assert "error" not in engine.images.push(tag)
    return tag


@pytest.fixture
def start(staged_image, namespace, tmp_path):
    def start_run(*arguments):
        where = ["--on=k8s", f"--image={staged_image}", f"--namespace={namespace.name}"]
        world = ["--device=cpu", "--nodes=2"]
        return Running(["run", *where, *world, *arguments], tmp_path, namespace.env)

    return start_run


@pytest.fixture
def lab():
    if not (command := os.environ.get("TEST_LAB")):
        pytest.skip("set TEST_LAB to a command that can stop nodes and cut links")
    return lambda *arguments: subprocess.run([command, *arguments], check=True, timeout=300)


def node_of_rank(namespace, rank):
    index = "batch.kubernetes.io/job-completion-index"
    pods = {pod["metadata"]["annotations"][index]: pod for pod in namespace.get("pods")}
    return pods[str(rank)]["spec"]["nodeName"]


def test_a_hang_and_a_kill_each_cost_one_case_on_the_same_pods(start, namespace):
    selection = ["-m", "troubles", "-k", "hang-rank3 or kill-rank0"]
    ran = start("--ranks-per-node=2", "--case-timeout=8", *selection).finish()
    assert ran.code == 1, ran.output
    found = [(case["status"], case["culprits"]) for case in ran.results["cases"]]
    assert found == [("error", [3]), ("passed", []), ("error", [0]), ("passed", [])]
    assert (ran.out / "logs" / "node-0.log").read_text().count(" Hello ") == 1
    namespace.assert_nothing_left()


def test_a_cut_in_mid_run_names_the_pair(start, namespace, lab):
    run = start("--ranks-per-node=1", "-m", "endless", "--silence-timeout=8")
    run.wait_for_log("] under way")
    pair = [node_of_rank(namespace, rank) for rank in (0, 1)]
    try:
        lab("partition", *pair)
        ran = run.finish()
    finally:
        lab("heal")
    assert ran.code == 1, ran.output
    assert list(ran.statuses().values()) == ["passed", "error", "not_run"]
    assert [(s["kind"], s["nodes"]) for s in ran.results["suspects"]] == [("link", pair)]
    namespace.assert_nothing_left()


def test_a_cut_before_the_start_names_the_pair_and_the_port(start, namespace, lab, kubectl):
    nodes = kubectl("get", "nodes", "--output=jsonpath={.items[*].metadata.name}").split()
    if len(nodes) != 2:
        pytest.skip("which pair the scheduler takes is known only on a cluster of two nodes")
    try:
        lab("partition", *nodes)
        ran = start("--ranks-per-node=1", "--start-timeout=25").finish()
    finally:
        lab("heal")
    assert ran.code == 3, ran.output
    assert " cannot connect: " in ran.results["reason"]
    assert ":29500: " in ran.results["reason"]
    assert sorted(ran.results["suspects"][0]["nodes"]) == sorted(nodes)


def test_node_0_losing_power_in_mid_run_is_named(start, namespace, lab):
    run = start("--ranks-per-node=1", "-m", "endless", "--silence-timeout=8")
    run.wait_for_log("] under way")
    victim = node_of_rank(namespace, 0)
    try:
        lab("node-stop", victim)
        ran = run.finish()
    finally:
        lab("node-start", victim)
    assert ran.code == 1, ran.output
    assert list(ran.statuses().values())[1:] == ["error", "not_run"]
    assert ran.case("test_first")["status"] == "passed"
    assert [(s["kind"], s["nodes"]) for s in ran.results["suspects"]] == [("node", [victim])]
    assert {"name": victim, "verdict": "failed"}.items() <= ran.results["nodes"][0].items()

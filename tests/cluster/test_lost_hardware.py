"""Ranks, nodes and links that fail under a run on a real cluster."""

import os
import subprocess

import pytest

from tests.cluster.runs import ENDLESS, TINY
from tests.support import staged

UNDER_WAY = ("--nodes=2", *ENDLESS, "--silence-timeout=8")


@pytest.fixture
def lab():
    if not (command := os.environ.get("TEST_LAB")):
        pytest.skip("set TEST_LAB to a command that can stop nodes and cut links")
    return lambda *arguments: subprocess.run([command, *arguments], check=True, timeout=300)


def node_of_rank(namespace, rank):
    index = "batch.kubernetes.io/job-completion-index"
    pods = {pod["metadata"]["annotations"][index]: pod for pod in namespace.get("pods")}
    return pods[str(rank)]["spec"]["nodeName"]


def test_a_hang_and_a_kill_each_cost_one_case_on_the_same_pods(runs, namespace):
    selection = [*staged("troubles"), "-k", "hang-rank3 or kill-rank0"]
    ran = runs.run("--nodes=2", "--ranks-per-node=2", "--case-timeout=8", *selection, small=())
    assert ran.code == 1, ran.output
    found = [(case["status"], case["culprits"]) for case in ran.results["cases"]]
    assert found == [("error", [3]), ("passed", []), ("error", [0]), ("passed", [])]
    assert (ran.out / "logs" / "node-0.log").read_text().count(" Hello ") == 1
    namespace.assert_nothing_left()


@pytest.mark.alone
def test_a_cut_in_mid_run_names_the_pair(runs, namespace, lab):
    run = runs.start(*UNDER_WAY)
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


@pytest.mark.alone
def test_a_cut_before_the_start_names_the_pair_and_the_port(runs, lab, node_names):
    nodes = node_names[-2:]
    try:
        lab("partition", *nodes)
        ran = runs.run(f"--node={','.join(nodes)}", *TINY, "--start-timeout=20")
    finally:
        lab("heal")
    assert ran.code == 3, ran.output
    assert " cannot connect: " in ran.results["reason"]
    assert ":29500: " in ran.results["reason"]
    assert sorted(ran.results["suspects"][0]["nodes"]) == sorted(nodes)


@pytest.mark.alone
def test_node_0_losing_power_in_mid_run_is_named(runs, namespace, lab):
    run = runs.start(*UNDER_WAY)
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

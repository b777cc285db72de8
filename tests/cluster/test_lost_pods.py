"""A pod that someone removes condemns no node. One that is killed on its node does."""

import json
import signal

import pytest

from tests.cluster.runs import ENDLESS, eventually


def waiting_for_a_peer(runs, on_two_nodes, *options):
    """A real node that never gets as far as importing torch: its peer finds no machine."""
    running = runs.start("--nodes=3", on_two_nodes, *options)
    pods = runs.pods(2)
    running.wait_for(lambda: len(list(running.out.glob("logs/node-*"))) == len(pods), "their logs")
    return running, pods[0]


def test_a_pod_deleted_in_mid_run(runs):
    running = runs.start("--nodes=2", *ENDLESS)
    running.wait_for_log("CaseBegun", node=1)
    pod = runs.pods(2)[1]
    runs.namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")
    runs.assert_incomplete(running.finish(), f"{pod['spec']['nodeName']} had its pod deleted")


def test_an_evicted_pod(runs, on_two_nodes):
    running, pod = waiting_for_a_peer(runs, on_two_nodes)
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{runs.namespace.name}/pods/{name}/eviction"
    runs.namespace.kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
    runs.assert_incomplete(running.finish(), pod["spec"]["nodeName"], "EvictionByEvictionAPI")


@pytest.fixture
def urgent(namespace, kubectl):
    kubectl("create", "priorityclass", namespace.name, "--value=1000")
    yield namespace.name
    kubectl("delete", "priorityclass", namespace.name)


def test_a_preempted_pod(runs, node_names, on_two_nodes, urgent, kubectl):
    cores = kubectl("get", "node", node_names[0], "-o=jsonpath={.status.allocatable.cpu}")
    most = f"--resource=cpu={0.6 * int(cores):.1f}"
    running, pod = waiting_for_a_peer(runs, on_two_nodes, most)
    node = pod["spec"]["nodeName"]
    sleeper = runs.patch({"command": ["true"]})
    other = ("--name=urgent", f"--priority-class={urgent}", f"--node={node}", "--detach")
    assert runs.run(*other, most, sleeper).code == 0
    ran = running.finish()
    assert runs.command("cleanup", "urgent").finish().code == 0
    runs.assert_incomplete(ran, node, "PreemptionByScheduler")


def test_a_memory_kill_is_told_from_a_removal(runs):
    hog = runs.patch({"command": ["sh", "-c", "exec tail /dev/zero"]})
    ran = runs.run("--resource=memory=32Mi", hog)
    runs.assert_incomplete(ran, "killed for lack of memory", "limit is 32Mi", "--resource memory")
    assert '"crashed":true,"removed":false' in (ran.out / "logs/runner.log").read_text()


def test_a_deleted_job_is_named(runs):
    running = runs.start("--selector=no-such-label", "--name=doomed")
    eventually(lambda: runs.namespace.get("pods"), "the pod")
    runs.namespace.kubectl("delete", "job", "doomed")
    runs.assert_incomplete(running.finish(), "the Job was deleted")


def test_a_signal_while_pods_wait_writes_the_reports_and_leaves_nothing(runs):
    running = runs.start("--selector=no-such-label")
    running.wait_for(lambda: "waiting: " in running.output, "the wait")
    running.process.send_signal(signal.SIGTERM)
    ran = running.finish()
    assert (ran.code, ran.results["reason"]) == (143, "interrupted by SIGTERM")
    assert runs.namespace.get("jobs,services") == []
    runs.namespace.assert_nothing_left()

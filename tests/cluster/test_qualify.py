"""`qualify` on all the nodes of a real cluster, of which there must be two or more."""

import json
import os
import signal
import subprocess

import pytest

from benchmarks.fleet import LABEL, fake_node
from tests.support import STAGED, eventually

CASES = ("-k", "test_matmul[float32] or test_pairs", "--max-bytes=64KiB")


@pytest.fixture
def start(runs):
    def start_qualify(*options, **how):
        world = ("--device=cpu", "--ranks-per-node=1", *CASES)
        return runs.command("qualify", "--image", runs.image, *world, *options, **how)

    return start_qualify


def unqualified(ran):
    assert ran.results["rounds"] <= 3
    return {n["name"]: n["verdict"] for n in ran.results["nodes"] if n["verdict"] != "qualified"}


@pytest.mark.usefixtures("node_reader")
@pytest.mark.alone
def test_a_miscomputing_node_alone_fails_and_is_labelled(start, runs, node_names, kubectl):
    faulty = (f"--checks={STAGED / 'bad_node.py'}", f"--env=BAD_NODE={node_names[1]}", "--label")
    refused = start(*faulty).finish()
    assert (refused.code, "k8s/node-labeler.yaml" in refused.results["reason"]) == (3, True)
    try:
        ran = start(*faulty, env={"KUBECONFIG": os.environ["KUBECONFIG"]}).finish()
        labelled = {
            verdict: kubectl("get", "nodes", "-o=name", f"-lmeshproof/verdict={verdict}").split()
            for verdict in ("failed", "qualified")
        }
    finally:
        kubectl("label", "nodes", "--all", "meshproof/verdict-")
        kubectl("annotate", "nodes", "--all", "meshproof/verdict-")
    assert (ran.code, unqualified(ran)) == (1, {node_names[1]: "failed"}), ran.output
    assert labelled["failed"] == [f"node/{node_names[1]}"]
    assert len(labelled["qualified"]) == len(node_names) - 1
    runs.namespace.assert_nothing_left()


@pytest.mark.alone
def test_an_older_pass_neither_clears_nor_relabels_a_node_that_failed_since(
    start, node_names, kubectl
):
    def qualify(*options):
        return start("--label", *options, env={"KUBECONFIG": os.environ["KUBECONFIG"]}).finish()

    def on_node(name):
        metadata = json.loads(kubectl("get", "node", name, "-o=json"))["metadata"]
        return [metadata[kind]["meshproof/verdict"] for kind in ("labels", "annotations")]

    bad, other = node_names[:2]
    try:
        old = qualify(f"--node={bad}")
        qualify(f"--node={bad}", f"--checks={STAGED / 'bad_node.py'}", f"--env=BAD_NODE={bad}")
        failed = on_node(bad)
        kubectl("cordon", bad)
        later = qualify(f"--node={bad},{other}", f"--previous={old.out / 'results.json'}")
        labels = on_node(bad), on_node(other)[0]
    finally:
        kubectl("uncordon", bad)
        for verb in ("label", "annotate"):
            kubectl(verb, "nodes", "--all", "meshproof/verdict-")
    assert (old.code, failed[0]) == (0, "failed"), old.output
    assert (later.code, unqualified(later)) == (1, {bad: "failed"}), later.output
    assert labels == (failed, "qualified")
    assert (later.out / "good-nodes.txt").read_text().split() == [other]


@pytest.mark.usefixtures("node_reader")
@pytest.mark.alone
def test_a_cordoned_node_is_untested_until_it_is_included(start, node_names, kubectl):
    cordoned = node_names[-1]
    kubectl("cordon", cordoned)
    try:
        first = start().finish()
        second = start(f"--previous={first.out / 'results.json'}", "--include-cordoned").finish()
        assert json.loads(kubectl("get", "node", cordoned, "-o=json"))["spec"]["unschedulable"]
    finally:
        kubectl("uncordon", cordoned)
    assert (first.code, unqualified(first)) == (3, {cordoned: "untested"}), first.output
    assert "cordoned" in first.results["reason"]
    assert (second.code, unqualified(second)) == (0, {}), second.output


def test_named_nodes_qualify_without_the_right_to_list_them(start, node_names, tmp_path):
    refused = start().finish()
    assert (refused.code, "--nodes-file" in refused.results["reason"]) == (3, True), refused.output
    (tmp_path / "nodes.txt").write_text("\r\n".join(["NAME", *node_names]), encoding="utf-16")
    ran = start(f"--nodes-file={tmp_path / 'nodes.txt'}").finish()
    assert ran.code == 0, ran.output
    assert (ran.out / "good-nodes.txt").read_text().split() == node_names
    assert any("may not list nodes" in caveat for caveat in ran.results["caveats"])


@pytest.mark.usefixtures("node_reader")
@pytest.mark.alone
def test_a_cut_link_is_named_and_the_other_nodes_qualify(start, node_names):
    if not (lab := os.environ.get("TEST_LAB")):
        pytest.skip("set TEST_LAB to a command that can stop nodes and cut links")
    ends = [node_names[0], node_names[-1]]
    try:
        subprocess.run([lab, "partition", *ends], check=True, timeout=300)
        ran = start("--start-timeout=40").finish()
    finally:
        subprocess.run([lab, "heal"], check=True, timeout=300)
    assert (ran.code, unqualified(ran)) == (1, dict.fromkeys(ends, "suspect")), ran.output
    assert [(s["kind"], sorted(s["nodes"])) for s in ran.results["suspects"]] == [("link", ends)]


@pytest.mark.usefixtures("node_reader")
def test_a_signal_removes_every_job_and_an_unknown_name_is_told(start, runs, node_names):
    running = start(f"--node={','.join(node_names)},{node_names[0]}x", "--duration=1h")
    runs.pods(len(node_names))
    running.process.send_signal(signal.SIGINT)
    ran = running.finish()
    assert not runs.namespace.get("jobs")
    assert (ran.code, set(unqualified(ran).values())) == (130, {"untested"}), ran.output
    assert f"no such node (is it {node_names[0]}?)" in ran.case(f"{node_names[0]}x")["message"]
    runs.namespace.assert_nothing_left()


@pytest.mark.alone
@pytest.mark.usefixtures("node_reader")
def test_short_and_busy_nodes_are_known_at_once_and_jobs_take_turns_under_a_quota(runs, kubectl):
    """These nodes are objects only, so no pod starts."""
    name, namespace = runs.namespace.name, runs.namespace
    nodes = [fake_node(name, number, gpus=7 if number == 4 else 8) for number in range(6)]
    # Its scope keeps the runner from knowing its size beforehand.
    quota = ("create", "quota", "few", "--hard=pods=3", "--scopes=NotTerminating")
    holder = {"name": "c", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"nodeName": f"{name}-5", "containers": [holder], "terminationGracePeriodSeconds": 0}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder"}, "spec": spec}
    options = ("--image=none:1", f"--selector={LABEL}={name}", "--start-timeout=4")
    options += (
        "--tolerate=node.kubernetes.io/not-ready",
        runs.patch(terminationGracePeriodSeconds=0),
    )
    try:
        kubectl("create", "--filename=-", stdin="".join(map(json.dumps, nodes)))
        kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce-")
        namespace.kubectl("create", "--filename=-", stdin=json.dumps(pod))
        namespace.kubectl(*quota)
        eventually(lambda: namespace.get("quota")[0]["status"].get("used"), "the quota to count")
        both = [runs.command("qualify", *options, *more) for more in (["--plan"], [])]
        plan, ran = (each.finish() for each in both)
    finally:
        kubectl("delete", "nodes", f"--selector={LABEL}={name}")
    assert f"  {name}-2, {name}-3 [8 nvidia.com/gpu]" in plan.output
    whys = [f"{node['verdict']}: {node['why']}" for node in ran.results["nodes"]]
    assert all("had not started after 4 s" in why for why in whys[:4]), ran.output
    assert whys[4] == "failed: offers 7 nvidia.com/gpu, where its peers offer 8"
    assert whys[5].startswith("untested: busy")
    assert (ran.code, ran.results["rounds"]) == (1, 1)

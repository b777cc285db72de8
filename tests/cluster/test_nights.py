"""Four nights of `qualify --idle --quarantine`, on a real cluster of four nodes."""

import json

import pytest
import yaml

from tests.cluster.runs import ONE_CASE, SMALL
from tests.support import ROOT, STAGED

OURS = {"key": "meshproof/failed", "effect": "NoSchedule"}
THEIRS = {"key": "theirs", "effect": "PreferNoSchedule"}


@pytest.mark.alone
@pytest.mark.usefixtures("node_reader")
def test_a_node_goes_bad_stays_out_and_returns(runs, node_names, kubectl, tmp_path):
    if len(node_names) < 4:
        pytest.skip("it takes four nodes")
    (good, bad, busy, cordoned), name = node_names[:4], runs.namespace.name
    history = f"--history={tmp_path / 'history.db'}"

    def node(name):
        return json.loads(kubectl("get", "node", name, "-o=json"))

    cores = int(node(busy)["status"]["allocatable"]["cpu"])
    most = f"--resource=cpu={0.6 * cores:.1f}"
    idle = ("qualify", "--idle", "--quarantine", f"--node={','.join(node_names[:4])}", most)

    def night(code, *options, faulty="none"):
        fault = (f"--checks={STAGED / 'bad_node.py'}", f"--env=BAD_NODE={faulty}")
        ran = runs.command(*idle, f"--image={runs.image}", *SMALL, *ONE_CASE, *fault, *options)
        ran = ran.finish()
        assert ran.code == code, ran.output
        return ran, {n["name"]: n["deferred"] or n["verdict"] for n in ran.results["nodes"]}

    assert "k8s/node-labeler.yaml" in night(3)[0].results["reason"]
    role = yaml.safe_load((ROOT / "k8s/node-labeler.yaml").read_text())
    labeler = role["metadata"]["name"] = f"{name}-labeler"
    try:
        kubectl("create", "--filename=-", stdin=json.dumps(role))
        account = f"--serviceaccount={name}:meshproof"
        kubectl("create", "clusterrolebinding", labeler, f"--clusterrole={labeler}", account)
        kubectl("apply", "--filename", ROOT / "k8s/idle-priority.yaml")
        kubectl("cordon", cordoned)
        kubectl("taint", "node", bad, "theirs:PreferNoSchedule")
        sleep = {"command": ["sh", "-c", "sleep 3000"]}  # which leaves the pod's arguments unused
        sleeper = runs.patch(sleep, terminationGracePeriodSeconds=0)
        assert runs.run("--name=work", f"--node={busy}", most, sleeper, "--detach").code == 0
        (work,) = runs.pods(1)
        untouched = node(cordoned)
        others = {good: "qualified", busy: "busy", cordoned: "set_aside"}

        ran, nodes = night(0, history)
        assert nodes == others | {bad: "qualified"}
        assert "usual priority" not in ran.output

        ran, nodes = night(1, history, "--repeat=2", faulty=bad)
        assert (nodes, node(bad)["spec"]["taints"]) == (others | {bad: "failed"}, [THEIRS, OURS])
        mark = json.loads(node(bad)["metadata"]["annotations"]["meshproof/quarantine"])
        assert (mark["run"], mark["tested"]) == (ran.results["run"], ran.results["started"])
        assert mark["why"].startswith(bad)

        ran, nodes = night(1)  # the mark alone knows of the failure
        assert "not cleared: it has not passed with --repeat 2" in ran.case(bad)["message"]
        assert node(bad)["spec"]["taints"] == [THEIRS, OURS]

        ran, nodes = night(0, history, "--repeat=2")
        assert (nodes, node(bad)["spec"]["taints"]) == (others | {bad: "qualified"}, [THEIRS])
        assert "meshproof/quarantine" not in node(bad)["metadata"]["annotations"]

        assert node(cordoned)["spec"] == untouched["spec"]
        assert node(cordoned)["metadata"]["annotations"] == untouched["metadata"]["annotations"]
        assert runs.pods(1)[0]["metadata"]["uid"] == work["metadata"]["uid"]
    finally:
        kubectl("uncordon", cordoned)
        kubectl("patch", "node", bad, "--type=merge", '--patch={"spec": {"taints": null}}')
        kubectl("delete", "clusterrole,clusterrolebinding", labeler, "--ignore-not-found")
        kubectl("delete", "priorityclass", "meshproof-idle", "--ignore-not-found")
        runs.namespace.kubectl("delete", "jobs", "--all")

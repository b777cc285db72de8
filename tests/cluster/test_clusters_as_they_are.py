"""Priorities, GPU modes, cordons and impersonation, before a real API server and scheduler."""

import json
import re
import shlex

import pytest
import yaml

from tests.cluster.runs import eventually, row

GPU = "nvidia.com/gpu"


@pytest.fixture
def fake_nodes(namespace, kubectl):
    """Stand-ins: Node objects with no kubelet. Their taint keeps other tests' pods away."""
    label = f"meshproof-test={namespace.name}"

    def make(**nodes):
        for name, (gpus, labels) in nodes.items():
            offers = {GPU: gpus, "cpu": 8, "memory": "8Gi", "pods": 10}
            own = {"meshproof-test": namespace.name, "kubernetes.io/hostname": name}
            ready = [{"type": "Ready", "status": "True"}]
            node = {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": own | labels},
                "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]},
                "status": {"capacity": offers, "allocatable": offers, "conditions": ready},
            }
            kubectl("create", "--filename=-", stdin=json.dumps(node))
        eventually(
            lambda: "not-ready" not in kubectl("get", "nodes", "-l", label, "-oyaml"), "nodes"
        )
        return f"--selector={label}"

    yield make
    kubectl("delete", "nodes", "-l", label)
    namespace.kubectl("delete", "jobs,pods", "--all", "--force", "--grace-period=0")


@pytest.mark.alone
@pytest.mark.usefixtures("node_reader")
def test_pods_keep_off_slices_and_a_low_priority_takes_no_busy_node(
    runs, fake_nodes, kubectl, request
):
    single_mig = {f"{GPU}.product": "H100-MIG-1g.10gb"}
    selector = fake_nodes(whole=(8, {}), sliced=(56, single_mig))
    low = runs.namespace.name
    kubectl("create", "priorityclass", low, "--value=-10", "--preemption-policy=Never")
    request.addfinalizer(lambda: kubectl("delete", "priorityclass", low))

    assert runs.run(selector, "--name=holder", "--detach", small=()).code == 0
    (pod,) = runs.pods(1, phases=("Pending",))
    placed = eventually(lambda: runs.namespace.get("pods")[0]["spec"].get("nodeName"), "binding")
    assert (placed, "NotIn" in str(pod["spec"]["affinity"])) == ("whole", True)

    plan = runs.command("qualify", "--plan", selector, f"--priority-class={low}").finish()
    assert re.search(r"skip +sliced: in MIG mode.*\nskip +whole: busy", plan.output), plan.output


@pytest.mark.alone
@pytest.mark.usefixtures("node_reader")
def test_the_command_to_run_again_works_on_the_cordoned_node(runs, kubectl):
    ran = runs.run(*runs.staged("def test_wrong(): assert False"))
    (bad,) = (node["name"] for node in ran.results["nodes"])
    _, *again = shlex.split(re.search(r"again: (.*)", ran.output)[1])
    kubectl("cordon", bad)
    try:
        repeated = runs.command(*again).finish()
    finally:
        kubectl("uncordon", bad)
    assert (repeated.code, repeated.results["nodes"][0]["name"]) == (1, bad), repeated.output


def test_an_administrator_who_impersonates_has_only_those_rights(runs, kubectl, tmp_path):
    config = yaml.safe_load(kubectl("config", "view", "--minify", "--flatten"))
    config["users"][0]["user"] |= {"as": "visitor", "as-groups": ["guests", runs.namespace.name]}
    (tmp_path / "as.yaml").write_text(yaml.safe_dump(config))
    group = f"--group={runs.namespace.name}"
    runs.namespace.kubectl("create", "rolebinding", "group", "--role=meshproof", group)
    ran = runs.command("preflight", env={"KUBECONFIG": str(tmp_path / "as.yaml")}).finish()
    assert (row(ran, "rights")[0], row(ran, "nodes")[0]) == ("ok", "unknown"), ran.output

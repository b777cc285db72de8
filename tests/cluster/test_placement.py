"""Accelerators are read from the nodes, and pods get what the options ask for."""

import json
import subprocess

import pytest
import yaml

from tests.cluster.runs import eventually
from tests.support import meshproof


@pytest.fixture
def gpu_nodes(namespace, kubectl):
    """Stand-ins: Node objects with no kubelet. Their taint keeps other tests' pods away."""
    label = f"meshproof-test={namespace.name}"
    for name, count in (("a", 4), ("b", 4), ("c", 3)):
        name = f"{namespace.name}-{name}"
        offers = {"amd.com/gpu": count, "cpu": 8, "memory": "8Gi", "pods": 10}
        labels = {"meshproof-test": namespace.name, "kubernetes.io/hostname": name}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [{"key": "amd.com/gpu", "effect": "NoSchedule"}]},
            "status": {
                "capacity": offers | {"amd.com/gpu": 4},
                "allocatable": offers,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        kubectl("create", "--filename=-", stdin=json.dumps(node))
    try:
        eventually(
            lambda: "not-ready" not in kubectl("get", "nodes", "-l", label, "-oyaml"), "nodes"
        )
        yield f"--selector={label}"
    finally:
        kubectl("delete", "nodes", "-l", label)
        namespace.kubectl("delete", "jobs,pods", "--all", "--force", "--grace-period=0")


@pytest.mark.alone
@pytest.mark.usefixtures("node_reader")
def test_the_kind_and_number_of_accelerators_come_from_the_nodes(runs, gpu_nodes):
    short = runs.command("preflight", gpu_nodes, "--nodes=3")
    assert runs.run(gpu_nodes, "--nodes=2", "--name=gpus", "--detach", small=()).code == 0
    pods = runs.pods(2, phases=("Pending",))
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        assert container["resources"]["requests"] == {"amd.com/gpu": "4"}
        assert "--ranks-per-node=4" in container["args"]
        assert "MESHPROOF_CAVEAT" not in str(container["env"])
    eventually(
        lambda: all(p["spec"].get("nodeName") for p in runs.namespace.get("pods")), "binding"
    )

    busy = runs.command("preflight", gpu_nodes).finish()
    assert busy.code == 3
    assert "0 of 2 nodes free" in busy.output
    assert f"with an unhealthy amd.com/gpu: {runs.namespace.name}-c" in short.finish().output

    # No kubelet will ever confirm that these pods are gone, and clean-up must not wait for one.
    attached = runs.command("attach", "gpus")
    attached.wait_for(lambda: "waiting: " in attached.output, "the wait")
    attached.process.terminate()
    assert attached.finish().code == 143
    assert runs.namespace.get("jobs,services") == []


def test_host_networking_and_a_claim_work_where_the_namespace_allows_them(runs, kubectl, request):
    name = runs.namespace.name
    kubectl("label", "--overwrite", "ns", name, "pod-security.kubernetes.io/enforce=privileged")
    storage = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = storage | {"capacity": {"storage": "1Mi"}, "hostPath": {"path": "/tmp"}}
    claim = storage | {"volumeName": name, "resources": {"requests": {"storage": "1Mi"}}}
    request.addfinalizer(lambda: kubectl("delete", "pv", name, "--wait=false"))
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        made = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        runs.namespace.kubectl("create", "--filename=-", stdin=json.dumps(made))
    check = "import os\ndef test_mounted():\n    assert os.path.ismount('/shared')\n"

    running = runs.start("--nodes=2", "--host-network", f"--shared-dir={name}", *runs.staged(check))
    pods = runs.pods(2)
    ran = running.finish()
    assert ran.code == 0, ran.output
    assert "--shared-dir=/shared" in pods[0]["spec"]["containers"][0]["args"]
    facts = [node["facts"] for node in ran.results["nodes"]]
    assert {each["address"] for each in facts} == {pod["status"]["hostIP"] for pod in pods}
    assert all(each["locked_memory"] and each["rdma_devices"] for each in facts)


PATCH = """
metadata: {labels: {team: ml, env: prod}, annotations: {linkerd.io/inject: null}}
spec:
  tolerations: [{key: only-this, operator: Exists}]
  securityContext: {runAsUser: 1000, supplementalGroups: [44]}
  affinity: {$patch: replace, nodeAffinity: {}}
  imagePullSecrets: [{name: second}]
  volumes:
    - {name: shm, emptyDir: {sizeLimit: 16Gi}}
    - {name: tmp, $patch: delete}
  containers:
    - name: pytorch
      args: [--replaced]
      env: [{name: A, value: patched}, {name: B, value: new}]
      resources: {limits: {memory: 1Gi}}
      volumeMounts: [{mountPath: /tmp, name: shm}]
    - {name: sidecar, image: other}
"""


def test_a_patch_is_merged_as_kubectl_merges_it(tmp_path):
    def template(*options):
        given = ("--image=i", "--name=n", "--env=A=plain", "--pull-secret=first", *options)
        job, _ = yaml.safe_load_all(meshproof("render", *given, folder=tmp_path).output)
        return job["spec"]["template"]

    def unordered(value):
        if isinstance(value, list):
            return sorted(map(unordered, value), key=str)
        return sorted((k, unordered(v)) for k, v in value.items()) if type(value) is dict else value

    (tmp_path / "patch.yaml").write_text(PATCH)
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", **template()})
    merge = ["kubectl", "patch", "--local", "-f-", "-ojson", "--patch", PATCH]
    theirs = json.loads(subprocess.run(merge, input=pod, capture_output=True, text=True).stdout)
    ours = {"apiVersion": "v1", "kind": "Pod", **template("--pod-patch=patch.yaml")}
    assert unordered(ours) == unordered(theirs)

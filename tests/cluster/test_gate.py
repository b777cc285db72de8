"""The shipped Job with the gate as its init container, under `restricted` Pod Security."""

import json

import pytest
import yaml

from tests.cluster.runs import eventually
from tests.support import REPORTS, ROOT, STAGED


@pytest.fixture
def train(namespace, image):
    """Applies the example with a CPU rank on each node, and gives its pods once they have ended."""

    def ended():
        pods = sorted(namespace.get("pods"), key=lambda pod: pod["metadata"]["name"])
        return sum(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in pods) == 2 and pods

    def apply(*arguments, **variables):
        job, service = yaml.safe_load_all((ROOT / "k8s/gated-job.yaml").read_text())
        pod = job["spec"]["template"]["spec"]
        (gate,), (trainer,) = pod["initContainers"], pod["containers"]
        gate["image"] = trainer["image"] = image
        gate["args"] += ["--device=cpu", *arguments]
        trainer["command"] = ["sh", "-c", 'ls /tmp/gate; exec "$@"', "sh", *trainer["command"]]
        # The two containers share each of these.
        gate["resources"].clear()
        next(v for v in gate["env"] if v["name"] == "PET_NPROC_PER_NODE")["value"] = "1"
        gate["env"] += [{"name": name, "value": value} for name, value in variables.items()]
        gate["volumeMounts"].append({"name": "code", "mountPath": "/workspace"})
        pod["volumes"].append({"name": "code", "configMap": {"name": "code"}})
        apart = {"labelSelector": {"matchLabels": service["spec"]["selector"]}}
        apart["topologyKey"] = "kubernetes.io/hostname"
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        pod["affinity"] = {"podAntiAffinity": required}

        files = (f"--from-file={STAGED / name}" for name in ("train.py", "bad_rank.py"))
        namespace.kubectl("create", "configmap", "code", *files)
        strictly = ("--validate=strict", "--warnings-as-errors")
        namespace.kubectl("apply", *strictly, "-f-", stdin=json.dumps(job) + json.dumps(service))
        return eventually(ended, "both pods to end", 1200)

    return apply


def log_of(namespace, pod, container):
    return namespace.kubectl("logs", pod["metadata"]["name"], "--container", container)


def test_a_healthy_job_trains_and_node_0_has_written_the_reports(namespace, train):
    pods = train()
    for pod in pods:
        assert log_of(namespace, pod, "gate").splitlines()[-1].startswith("PASS ")
        assert "trained on 2 ranks" in log_of(namespace, pod, "trainer")
    assert {*REPORTS, "good-nodes.txt"} <= set(log_of(namespace, pods[0], "trainer").split())


def test_a_corrupting_rank_stops_both_pods_and_both_name_its_node(namespace, train):
    pods = train("--checks=/workspace/bad_rank.py", "-mdevice", BAD_RANK="miscompute:1")
    ends = [pod["status"]["initContainerStatuses"][0]["state"]["terminated"] for pod in pods]
    assert [end["exitCode"] for end in ends] == [1, 4]
    (last,) = {log_of(namespace, pod, "gate").splitlines()[-1] for pod in pods}
    assert last.endswith(f"at fault: {pods[1]['spec']['nodeName']}")
    assert [end["message"].splitlines()[0] for end in ends] == [last, last]
    assert all("waiting" in pod["status"]["containerStatuses"][0]["state"] for pod in pods)

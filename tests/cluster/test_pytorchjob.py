"""Both kinds before a real API server, and PyTorchJobs on real kubelets under a stand-in."""

import json
import os

import pytest
import yaml

from tests.cluster import stand_in_operator
from tests.cluster.runs import ENDLESS, TINY, eventually
from tests.support import ROOT, meshproof

pytestmark = pytest.mark.usefixtures("pytorchjob_crd")

KIND = "--kind=pytorchjob"
EVERY_OPTION = (
    *("--name", "n" * 40, "--selector=pool=y,zone in (a,b),!spot", "--tolerate=a=b:NoExecute"),
    *("--queue=team", "--pull-secret=registry", "--priority-class=high", "--runtime-class=nvidia"),
    *("--service-account=meshproof", "--shared-dir=claim", "--annotation=a.b/c=1e3", "--env=A=n"),
    *("--resource=rdma/ib=1", "--resource=cpu=1.5", "--resource=memory=64Gi"),
    *("--env-from-secret=tokens", *TINY),
)


@pytest.fixture
def operator(namespace):
    with stand_in_operator.StandInOperator(os.environ["TEST_KUBECONFIG"], namespace.name):
        yield


def strict_dry_run(namespace, *source, stdin=None):
    """Pod Security's warnings are errors here."""
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return namespace.kubectl("create", *strictly, *source, stdin=stdin)


def render(folder, *options):
    rendered = meshproof("render", "--image=registry.example.com/m:1", *options, folder=folder)
    assert rendered.code == 0, rendered.output
    return rendered.output


@pytest.mark.parametrize("kind", ["job", "pytorchjob"])
def test_a_strict_dry_run_passes_with_no_warning(kind, namespace, tmp_path):
    namespace.kubectl("label", "ns", namespace.name, "pod-security.kubernetes.io/warn=restricted")
    named = [f"--node=gpu-{number}" for number in range(61)]
    configs = {True: [], False: []}
    for file in ROOT.glob("examples/*/meshproof.yaml"):
        configs["lock-memory" in yaml.safe_load(file.read_text())].append([f"--config={file}"])
    assert all(configs.values())

    def dry_run(options):
        manifests = render(tmp_path, f"--kind={kind}", f"--namespace={namespace.name}", *options)
        assert "(server dry run)" in strict_dry_run(namespace, "--filename=-", stdin=manifests)

    for options in (["--nodes=1"], ["--nodes=61"], [*named, *EVERY_OPTION], *configs[False]):
        dry_run(options)
    strict_dry_run(namespace, "--filename", ROOT / "k8s" / f"{kind}.yaml")
    levels = (f"pod-security.kubernetes.io/{mode}=privileged" for mode in ("enforce", "warn"))
    namespace.kubectl("label", "--overwrite", "ns", namespace.name, *levels)
    for options in configs[True]:
        dry_run(options)


@pytest.mark.parametrize("nodes", [1, 61])
def test_the_operators_pods_pass_pod_security_as_they_would_not_beside_a_master(
    nodes, namespace, tmp_path
):
    """Pod Security does not look inside a custom resource, so it is shown the pod itself."""

    def dry_run(job):
        pod = stand_in_operator.pod(job, "Worker", nodes - 1) | {"apiVersion": "v1", "kind": "Pod"}
        strict_dry_run(namespace, "--filename=-", stdin=json.dumps(pod))

    job = yaml.safe_load(render(tmp_path, KIND, f"--nodes={nodes}", "--name", "n" * 40))
    job["metadata"]["uid"] = "any"
    dry_run(job)
    roles = job["spec"]["pytorchReplicaSpecs"]
    roles["Master"] = roles["Worker"] | {"replicas": 1}
    with pytest.raises(AssertionError, match=r"violates PodSecurity.*init-pytorch"):
        dry_run(job)


def test_that_dry_run_can_fail(namespace, tmp_path):
    misspelt = render(tmp_path, KIND).replace("cleanPodPolicy", "cleanPodsPolicy")
    with pytest.raises(AssertionError, match="unknown field"):
        strict_dry_run(namespace, "--filename=-", stdin=misspelt)
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        strict_dry_run(namespace, "--filename=-", stdin=render(tmp_path, "--host-network"))


@pytest.mark.usefixtures("operator")
def test_it_passes_on_two_nodes_under_restricted_pod_security(runs, node_names):
    ran = runs.run(KIND, *(f"--node={name}" for name in node_names[:2]), *TINY)
    assert ran.code == 0, ran.output
    assert sorted(rank["node"] for rank in ran.results["ranks"]) == node_names[:2]
    assert runs.namespace.get("pytorchjobs") == []
    eventually(lambda: not runs.namespace.get("pods,services"), "the operator's objects to go")
    runs.namespace.assert_nothing_left()


@pytest.mark.usefixtures("operator")
def test_the_pod_that_replaces_a_deleted_one_is_not_taken_for_it(runs):
    running = runs.start(KIND, "--nodes=2", "--name=cut", *ENDLESS)
    running.wait_for_log("Setup", node=1)
    runs.namespace.kubectl("delete", "pod", "cut-worker-1", "--force", "--grace-period=0")
    ran = running.finish()
    runs.assert_incomplete(ran, "had its pod deleted")
    assert (ran.out / "logs/node-1.log").read_text().count(" Hello ") == 1


@pytest.mark.usefixtures("operator")
def test_a_pod_that_the_operator_may_not_create_is_given_up_early(runs):
    ran = runs.run(KIND, "--host-network", "--start-timeout=3000")
    runs.assert_incomplete(ran, "violates PodSecurity")


def test_a_crd_whose_operator_is_not_running_is_named(runs):
    ran = runs.run(KIND, "--start-timeout=3")
    runs.assert_incomplete(ran, "no operator has taken it up", "--kind job")
    assert runs.namespace.get("pytorchjobs") == []

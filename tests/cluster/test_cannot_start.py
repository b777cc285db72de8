"""What keeps a run from starting is named, by `run` and by `preflight`, and nothing is left."""

import json
import os

import pytest

from tests.cluster.runs import LATE, TINY, eventually, row

SOON = "--start-timeout=4"


def limit_pods(namespace, pods):
    namespace.kubectl("create", "quota", "small", f"--hard=pods={pods}")
    eventually(lambda: namespace.get("resourcequotas")[0]["status"].get("used"), "the quota")


def withdraw(namespace, resource):
    (role,) = namespace.get("roles")
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != [resource]]
    namespace.kubectl("replace", "--filename=-", stdin=json.dumps(role))


def test_a_missing_image_is_given_up_early(runs):
    missing = f"{os.environ['TEST_REGISTRY']}/meshproof:never-pushed"
    ran = runs.run("--nodes=2", "--image", missing, LATE)
    runs.assert_incomplete(ran, missing, "not found", "Check --image")


def test_an_image_for_another_processor_is_given_up_early(runs):
    """To the kernel, a program for another processor is a file of unknown format, as this is."""
    runs.namespace.kubectl("create", "configmap", "foreign", "--from-literal=program=ELF")
    volume = {"name": "foreign", "configMap": {"name": "foreign", "defaultMode": 0o755}}
    mount = {"name": "foreign", "mountPath": "/foreign"}
    patch = runs.patch({"command": ["/foreign/program"], "volumeMounts": [mount]}, volumes=[volume])
    runs.assert_incomplete(runs.run(patch, LATE), "exec format error", "--platform")


def test_too_few_nodes_are_named_by_the_scheduler_and_the_half_gang_is_released(runs, on_two_nodes):
    ran = runs.run("--nodes=3", on_two_nodes, "--start-timeout=8")
    runs.assert_incomplete(ran, "anti-affinity", "lower --nodes")
    assert "waiting: Unschedulable" in ran.output


def test_no_gpus_are_named_by_the_scheduler(runs):
    runs.assert_incomplete(runs.run(SOON, small=()), "Insufficient nvidia.com/gpu", "--device cpu")


@pytest.mark.usefixtures("node_reader")
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--device=cpu", "--nodes=61"], ["too few nodes", "61 needed", "Lower --nodes"]),
        (["--device=cpu", "--node=nowhere"], ["too few nodes", "nowhere", "--node"]),
        ([], ["nvidia.com/gpu", "--device cpu"]),
    ],
    ids=["too-few", "misnamed", "no-gpus"],
)
def test_what_the_nodes_lack_is_said_at_once_where_they_can_be_read(runs, options, words):
    runs.assert_incomplete(runs.run(*options, LATE, small=()), *words)


def test_a_full_quota_is_named_at_once(runs):
    limit_pods(runs.namespace, 1)
    runs.assert_incomplete(runs.run("--nodes=2", LATE), "quota small", "2 pods", "0 of 1")


def test_a_quota_that_cannot_be_read_is_unknown_and_is_then_named_from_events(runs):
    limit_pods(runs.namespace, 0)
    withdraw(runs.namespace, "resourcequotas")
    preflight = runs.command("preflight", "--device=cpu", "--json").finish()
    answer = json.loads(preflight.output)
    (quota,) = (each for each in answer["findings"] if each["check"] == "quota")
    assert (preflight.code, answer["ready"], quota["state"]) == (0, True, "unknown")
    runs.assert_incomplete(runs.run(SOON), "exceeded quota: small")


def test_a_pod_that_pod_security_refuses_is_given_up_early(runs):
    preflight = runs.command("preflight", "--device=cpu", "--host-network").finish()
    state, finding = row(preflight, "admission")
    assert (preflight.code, state) == (3, "blocked")
    assert "hostNetwork=true" in finding
    assert "fix: " in finding
    runs.assert_incomplete(runs.run("--host-network", LATE), "violates PodSecurity", "hostNetwork")


def test_a_pod_of_a_missing_priority_class_is_refused(runs):
    admin = {"KUBECONFIG": os.environ["TEST_KUBECONFIG"]}
    preflight = runs.command(
        "preflight", "--device=cpu", "--priority-class=none", env=admin
    ).finish()
    assert (preflight.code, row(preflight, "pods")[0]) == (3, "blocked")
    runs.assert_incomplete(
        runs.run("--priority-class=none", LATE), "no PriorityClass with name none"
    )


def test_a_missing_secret_is_given_up_early(runs):
    ran = runs.run("--env-from-secret=absent", *TINY, LATE)
    runs.assert_incomplete(ran, 'secret "absent" not found', "--env-from-secret")


def test_a_misspelt_field_in_a_patch_is_refused_and_not_dropped(runs):
    ran = runs.run(runs.patch(nodeSelecter={"pool": "gpu"}), LATE)
    runs.assert_incomplete(ran, "unknown field", "nodeSelecter")


def test_missing_rights_are_named(runs):
    withdraw(runs.namespace, "pods/log")
    withdraw(runs.namespace, "services")
    runs.assert_incomplete(runs.run(LATE), "get pods/log", "create services", "k8s/rbac.yaml")
    # With no check beforehand, the Job that was already made must go again.
    ran = runs.run("--skip-preflight", LATE)
    runs.assert_incomplete(ran, 'cannot create resource "services"')


@pytest.mark.alone  # others install its CRD
def test_a_missing_operator_is_named(runs):
    runs.assert_incomplete(
        runs.run("--kind=pytorchjob", LATE), "PyTorchJob", "operator", "--kind job"
    )


def test_a_queue_with_no_kueue_is_named(runs):
    runs.assert_incomplete(runs.run("--queue=team", LATE), "Kueue is not installed")


def test_preflight_reports_what_the_role_does_not_allow_as_unknown(runs):
    preflight = runs.command("preflight", "--nodes=2", *TINY).finish()
    assert preflight.code == 0, preflight.output
    states = {check: row(preflight, check)[0] for check in ("rights", "admission", "nodes", "free")}
    assert states == {"rights": "ok", "admission": "ok", "nodes": "unknown", "free": "unknown"}
    assert "node-reader.yaml" in row(preflight, "nodes")[1]
    assert runs.namespace.get("jobs,services,pods") == []

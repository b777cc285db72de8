"""`--lock-memory`: the pod that it makes, and what is said where that pod is refused."""

import pytest
import yaml

from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers.command import run_again
from meshproof.launchers.kubernetes import kinds, node_listing, preflight, waiting
from meshproof.launchers.kubernetes.cluster import ApiError
from meshproof.launchers.kubernetes.pod import Request, container_of
from meshproof.launchers.kubernetes.runs import Submitted
from tests.settings import load, read_config
from tests.support import ROOT, meshproof


def request(**options):
    return Request.of(load({"on": "k8s", "image": "i", **options}), "r")


def patched(tmp_path, spec):
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"spec": spec}))
    return kinds.pod_template(request(lock_memory=True, pod_patch=tmp_path / "p.yaml"))["spec"]


def own(**context):
    return {"containers": [{"name": "pytorch", "securityContext": context}]}


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_it_adds_root_and_one_capability_and_nothing_else(kind):
    expected = kinds.pod_template(request(kind=kind))
    context = container_of(expected["spec"])["securityContext"]
    assert context["capabilities"] == {"drop": ["ALL"]}
    context |= {"runAsNonRoot": False, "runAsUser": 0}
    context["capabilities"]["add"] = ["IPC_LOCK"]
    assert kinds.pod_template(request(kind=kind, lock_memory=True)) == expected


def test_a_patch_keeps_its_capabilities_and_its_sidecar_gets_none(tmp_path):
    spec = own(capabilities={"add": ["SYS_PTRACE"]})
    spec["containers"].append({"name": "sidecar", "image": "s"})
    ours, sidecar = patched(tmp_path, spec)["containers"]
    assert ours["securityContext"]["capabilities"]["add"] == ["SYS_PTRACE", "IPC_LOCK"]
    assert sidecar == spec["containers"][1]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"securityContext": {"runAsUser": 1000}}, "--lock-memory needs"),
        (own(runAsUser=1000), "--lock-memory needs"),
        (own(runAsNonRoot=True), "--lock-memory needs"),
        ({"hostUsers": False}, "--lock-memory needs"),
        (own(capabilities={"add": "IPC_LOCK"}), "'add' must be a list"),
    ],
)
def test_a_patch_that_would_undo_it_is_refused(spec, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        patched(tmp_path, spec)


def test_attach_knows_of_it_and_so_does_the_command_that_repeats_a_failure():
    workload = kinds.manifests(request(lock_memory=True))[0]
    attached = Submitted("job", workload).settings(load({"on": "k8s"}))
    assert "--lock-memory" in run_again(attached)
    assert "--lock-memory" not in run_again(request().settings)


def test_it_is_a_variable_too_and_only_for_a_cluster(tmp_path):
    shown = meshproof("render", "--image=i", folder=tmp_path, env={"MESHPROOF_LOCK_MEMORY": "1"})
    assert "- IPC_LOCK\n" in shown.output
    with pytest.raises(UsageError, match="--lock-memory has no use with --on docker"):
        load({"on": "docker", "lock_memory": True})


@pytest.mark.parametrize("example", ["infiniband", "efa"])
def test_the_examples_for_rdma_ask_for_it(example):
    assert load(read_config(ROOT / "examples" / example / "meshproof.yaml")).launcher.lock_memory


class Labelled:
    """A cluster that answers only for its namespace."""

    namespace = "ml"

    def __init__(self, level):
        self.level = level

    def get(self, *_):
        if self.level == "unreadable":
            raise ApiError("read the namespace", "forbidden", 403)
        return {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": self.level}}}

    def create(self, *_):
        return {"status": {"allowed": True}}, []


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_a_namespace_that_would_refuse_the_pods_is_named_before_anything_is_made(level):
    def check(level, **options):
        listing = node_listing.fitted(request(**options), None)
        preflight.require(preflight.OF_ACCESS, Labelled(level), listing)

    with pytest.raises(LaunchError, match=f"ml enforces {level} .* --lock-memory .*LimitMEMLOCK"):
        check(level, lock_memory=True)
    check(level)
    for other in ("privileged", None, "unreadable"):
        check(other, lock_memory=True)


@pytest.mark.parametrize("refusal", ['violates PodSecurity "baseline"', "denied the request"])
def test_only_a_refusal_of_the_capability_is_laid_to_the_option(refusal):
    cause = waiting.cause(f'FailedCreate: {refusal}: must not include "IPC_LOCK"')
    assert (cause.hopeless, "--lock-memory" in cause.fix) == (True, True)
    assert "--lock-memory" not in waiting.cause(f"FailedCreate: {refusal}: hostNetwork").fix

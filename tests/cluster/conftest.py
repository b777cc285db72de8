"""A throwaway cluster and Docker engine, named by variables that only these tests read."""

import contextlib
import fcntl
import json
import os
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, meshproof, outside_file

pytest.register_assert_rewrite("tests.cluster.runs")

from tests.cluster.runs import Runs, eventually  # noqa: E402

NEEDED = ("TEST_KUBECONFIG", "TEST_DOCKER_HOST", "TEST_REGISTRY", "TEST_BASE_IMAGE")
SLOWEST = ("test_shipped", "test_docker", "test_lost_hardware", "test_api_faults", "test_attach")


def pytest_collection_modifyitems(items):
    """So that no long file is left to run by itself at the end."""
    order = {name: number for number, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would put the files with most tests first
    config.addinivalue_line(
        "markers", "alone: changes the whole cluster, so none may run beside it"
    )


@pytest.fixture(autouse=True)
def _alone_if_it_must_be(request):
    if request.node.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.fail("this test cannot run beside others: use `make test-cluster`")


@pytest.fixture(scope="session", autouse=True)
def _never_the_current_context():
    if missing := [name for name in NEEDED if not os.environ.get(name)]:
        pytest.exit(f"set {', '.join(missing)}: see docs/contributing.md", returncode=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.environ["TEST_KUBECONFIG"])
        patch.setenv("DOCKER_HOST", os.environ["TEST_DOCKER_HOST"])
        yield


def run_kubectl(*arguments, stdin=None):
    done = subprocess.run(
        ["kubectl", *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def kubectl():
    """As the cluster's administrator."""
    return run_kubectl


@pytest.fixture(scope="session")
def image(tmp_path_factory, testrun_uid):
    """Built by the first of the processes that test side by side."""
    tag = f"{os.environ['TEST_REGISTRY']}/meshproof:test-{testrun_uid[:8]}"
    with (tmp_path_factory.getbasetemp().parent / f"image-{testrun_uid}").open("a") as built:
        fcntl.flock(built, fcntl.LOCK_EX)
        if not built.seek(0, os.SEEK_END):
            arguments = ["--base", os.environ["TEST_BASE_IMAGE"], "--tag", tag, "--push"]
            ran = meshproof("build", *arguments, folder=tmp_path_factory.mktemp("build"))
            assert ran.code == 0, ran.output
            built.write(tag)
    return tag


@dataclass
class Namespace:
    """Enforces `restricted` Pod Security. `env` holds only the rights of `k8s/rbac.yaml`."""

    name: str
    kubeconfig: Path

    @property
    def env(self):
        return {"KUBECONFIG": str(self.kubeconfig)}

    def kubectl(self, *arguments, stdin=None):
        return run_kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def assert_nothing_left(self):
        """The garbage collector may need a moment."""
        ours = ("--selector", "app.kubernetes.io/instance", "--output=name")
        kinds = "jobs,pods,services,configmaps,secrets"
        eventually(lambda: not self.kubectl("get", kinds, *ours), "the run's objects to go", 60)


@pytest.fixture
def namespace(tmp_path):
    made = Namespace(f"meshproof-test-{secrets.token_hex(4)}", tmp_path / "kubeconfig")
    run_kubectl("create", "namespace", made.name)
    try:
        run_kubectl("label", "ns", made.name, "pod-security.kubernetes.io/enforce=restricted")
        made.kubectl("apply", "--filename", ROOT / "k8s" / "rbac.yaml")
        eventually(lambda: len(made.get("serviceaccounts")) == 2, "the default service account")
        config = yaml.safe_load(run_kubectl("config", "view", "--minify", "--flatten"))
        config["users"][0]["user"] = {"token": made.kubectl("create", "token", "meshproof").strip()}
        made.kubeconfig.write_text(yaml.safe_dump(config))
        yield made
    finally:
        run_kubectl("delete", "namespace", made.name, "--wait=false")


@pytest.fixture
def runs(namespace, image, tmp_path):
    with contextlib.closing(Runs(namespace, image, tmp_path)) as made:
        yield made


@pytest.fixture
def node_reader(namespace):
    """Adds the optional ClusterRole to the namespace's rights, under a name of the test's own."""
    role = yaml.safe_load((ROOT / "k8s" / "node-reader.yaml").read_text())
    name = role["metadata"]["name"] = namespace.name
    run_kubectl("create", "--filename=-", stdin=json.dumps(role))
    try:
        account = f"--serviceaccount={name}:meshproof"
        run_kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
        yield
    finally:
        run_kubectl("delete", "clusterrole,clusterrolebinding", name, "--ignore-not-found")


@pytest.fixture(scope="module")
def pytorchjob_crd():
    """Kubeflow's own, so that a real API server judges the manifests."""
    crd = outside_file("crds/kubeflow.org_pytorchjobs.yaml")
    run_kubectl("apply", "--server-side", "--filename", crd)
    try:
        eventually(lambda: "pytorchjobs" in run_kubectl("api-resources"), "the CRD to be served")
        yield
    finally:
        run_kubectl("delete", "--filename", crd)


@pytest.fixture(scope="session")
def node_names():
    return sorted(run_kubectl("get", "nodes", "-o=jsonpath={.items[*].metadata.name}").split())


@pytest.fixture(scope="session")
def on_two_nodes(node_names):
    """The option that makes any cluster one of two nodes."""
    return f"--selector=kubernetes.io/hostname in ({','.join(node_names[:2])})"

"""The main job and the nightly one, under `restricted` Pod Security with only the shipped roles."""

import json
import os
import subprocess

import pytest
import yaml

from tests.cluster.runs import ONE_CASE, SMALL, eventually
from tests.support import ROOT, Ran, meshproof


def test_make_conformance_passes_on_two_nodes_and_leaves_nothing(namespace, image, tmp_path):
    given = {"IMAGE": image, "NAMESPACE": namespace.name, "NODES": 2, "RANKS_PER_NODE": 2}
    given |= {"DEVICE": "cpu", "PROFILE": "smoke", "ARGS": "-m core"}
    given |= {"OUT": tmp_path / "results", "VENV": tmp_path / "venv"}
    made = subprocess.run(
        ["make", "-C", ROOT, "conformance", *(f"{name}={value}" for name, value in given.items())],
        env=os.environ | namespace.env,
        capture_output=True,
        text=True,
    )
    ran = Ran(made.returncode, made.stdout + made.stderr, tmp_path / "results")
    assert ran.code == 0, ran.output
    assert ran.results["verdict"] == "pass"
    ranks = ran.results["ranks"]
    assert (len(ranks), len({rank["node"] for rank in ranks})) == (4, 2)
    assert all(rank["image_digest"].startswith("sha256:") for rank in ranks)
    assert namespace.get("jobs,pods,services") == []
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))


@pytest.fixture
def volume(namespace, kubectl, tmp_path):
    """A folder of this machine, for the CronJob's claim."""
    folder = tmp_path / "volume"
    folder.mkdir()
    folder.chmod(0o777)
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        "hostPath": {"path": str(folder)},
        "claimRef": {"namespace": namespace.name, "name": "meshproof-nightly"},
    }
    made = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace.name}}
    kubectl("create", "--filename=-", stdin=json.dumps(made | {"spec": spec}))
    yield folder
    kubectl("delete", "persistentvolume", namespace.name, "--wait=false")


@pytest.mark.usefixtures("node_reader")
def test_the_cronjob_tests_idle_nodes_and_its_results_outlive_it(
    namespace, image, volume, on_two_nodes
):
    runner = f"{image}-runner"
    recipe = ("--file", ROOT / "k8s/runner.Dockerfile", f"--tag={runner}", ROOT)
    base = f"--build-arg=BASE={os.environ['TEST_BASE_IMAGE']}"
    for arguments in (("build", base, *recipe), ("push", runner), ("rmi", runner)):
        subprocess.run(
            ["docker", *arguments], env=os.environ | {"DOCKER_BUILDKIT": "1"}, check=True
        )

    shipped = list(yaml.safe_load_all(namespace.kubectl("kustomize", ROOT / "k8s")))
    (nightly,) = (each for each in shipped if each["kind"] == "CronJob")
    (container,) = nightly["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    container["image"] = runner
    container["args"] += [f"--image={image}", on_two_nodes, *SMALL, *ONE_CASE]
    strictly = ("--validate=strict", "--warnings-as-errors")
    namespace.kubectl("apply", *strictly, "--filename=-", stdin=yaml.safe_dump_all(shipped))
    namespace.kubectl("create", "job", "tonight", "--from=cronjob/meshproof-nightly")

    def ended():
        status = yaml.safe_load(namespace.kubectl("get", "job/tonight", "-oyaml"))["status"]
        return {"succeeded", "failed"} & set(status)

    outcome, log = (
        eventually(ended, "the nightly Job", 900),
        namespace.kubectl("logs", "job/tonight"),
    )
    assert outcome == {"succeeded"}, log
    assert log.splitlines()[-1].startswith("PASS 2 of 2 nodes qualified in this run")
    namespace.assert_nothing_left()
    namespace.kubectl("delete", "job/tonight")
    kept = meshproof(
        "history", f"--history={volume / 'history.db'}", "--json", folder=volume.parent
    )
    shown, _ = json.JSONDecoder().raw_decode(kept.output)  # standard error follows it
    assert [node["verdict"] for node in shown["nodes"]] == ["qualified"] * 2
    assert (volume / "results" / "report.html").exists()

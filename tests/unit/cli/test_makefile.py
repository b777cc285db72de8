import os
import shlex
import subprocess

import pytest

from tests.support import ROOT


def planned(*arguments):
    """What make would run in a fresh clone."""
    command = ["make", "--dry-run", "--no-print-directory", "VENV=fresh", *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True, env={"PATH": os.environ["PATH"]})


def last_command(plan):
    return shlex.split(plan.replace("\\\n", " ").splitlines()[-1])[1:]


def test_with_nothing_set_it_installs_the_pinned_torch_and_runs_here():
    plan = planned("conformance")
    assert "torch==2.13.0" in plan
    assert last_command(plan) == ["run", "--on", "local"]


@pytest.mark.parametrize("variable", ["IMAGE", "NAMESPACE"])
def test_a_cluster_run_installs_no_torch(variable):
    plan = planned("conformance", f"{variable}=x")
    assert "torch" not in plan
    assert last_command(plan) == ["run", "--on", "k8s", f"--{variable.lower()}", "x"]


def test_every_variable_is_passed_on_as_text():
    variables = ["ON=docker", "NODES=0", "RANKS_PER_NODE=2", "DEVICE=cpu", "KIND=job"]
    plan = planned("conformance", *variables, "PROFILE=smoke", "OUT=it's $HOME", "ARGS=-k 'a or b'")
    assert last_command(plan) == shlex.split(
        "run --on docker --nodes 0 --ranks-per-node 2 --device cpu --kind job --profile smoke "
        """--out "it's $HOME" -k 'a or b'"""
    )


def test_an_image_with_a_name_is_pushed():
    assert last_command(planned("image", "IMAGE=r/m:1")) == ["build", "--tag", "r/m:1", "--push"]


def test_the_gpu_target_installs_nothing():
    plan = planned("test-gpu", "PYTHON=theirs", "OUT=a b", "ARGS=hang crash")
    assert shlex.split(plan) == ["theirs", "-m", "tests.gpu", "--out", "a b", "hang", "crash"]

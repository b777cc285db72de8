"""Mistakes get a clear message, and never exit 0."""

import subprocess
import sys

import pytest
import torch

from tests.support import ROOT, meshproof


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--nodes=0"], "--nodes 0: it should be greater than or equal to 1"),
        (["run", "--checks=nowhere"], "there is no such file or folder"),
        (["run", "--on=docker"], "cannot reach a Docker engine at unix://"),
        (["run", "--shared-dir=nowhere"], "cannot write to --shared-dir nowhere"),
        (["build"], "cannot reach a Docker engine"),
        (["build", "--push"], "--push needs a --tag"),
        (["run", "--on=k8s", "--image=a:1"], "there is no kubeconfig at"),
        (["run", "--on=k8s"], "meshproof build"),
        (["run", "--out=terminal.txt"], "cannot write to --out terminal.txt: it is a file"),
        (["list", "--device=cpu", "-k", "no_such_case"], "-k 'no_such_case' matches none"),
        (["list", "--device=cpu", "-k", "a and"], "Wrong expression passed to '-k'"),
        (["report", "nowhere"], "cannot read nowhere"),
        (["report", ROOT / "LICENSE"], "there is no meshproof record"),
    ],
)
def test_wrong_usage_exits_2_and_writes_no_report(arguments, said, tmp_path):
    absent = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "KUBECONFIG": str(tmp_path / "none")}
    ran = meshproof(*arguments, folder=tmp_path, env=absent)
    assert ran.code == 2
    assert said in ran.output
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_never_becomes_a_cpu_run(tmp_path):
    ran = meshproof("run", "--device=cuda", folder=tmp_path)
    assert ran.code == 2
    assert "--device cuda was asked for, but torch finds no accelerator" in ran.output


def test_a_selection_that_matches_nothing_is_red_in_junit(tmp_path):
    ran = meshproof("run", "--device=cpu", "--ranks-per-node=1", "-k", "no_such", folder=tmp_path)
    assert ran.code == 3
    assert "INCOMPLETE -k 'no_such' matches none" in ran.output
    assert 'errors="1"' in (ran.out / "junit.xml").read_text()


def test_a_check_file_that_does_not_load_is_named(tmp_path):
    (tmp_path / "suite").mkdir()  # a user's folder of this name must not hide ours
    (tmp_path / "suite" / "__init__.py").touch()
    (tmp_path / "suite" / "test_mine.py").write_text("import no_such_module\n")
    ran = meshproof("run", "--device=cpu", "--ranks-per-node=1", "--checks=suite", folder=tmp_path)
    assert ran.code == 3
    assert "No module named 'no_such_module'" in ran.results["reason"]


def test_a_back_end_that_torch_lacks_is_named(tmp_path):
    ran = meshproof("run", "--device=cpu", "--ranks-per-node=1", "--backend=nil", folder=tmp_path)
    assert ran.code == 3
    assert ran.results["reason"].startswith("the world did not start: rank 0 raised")
    assert set(ran.statuses().values()) == {"not_run"}


def test_the_runner_loads_neither_torch_nor_the_suite_nor_a_cluster_client():
    loaded = "import sys, meshproof.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", loaded], cwd=ROOT, text=True).split()
    assert "meshproof.run" in modules
    assert not {"torch", "suite", "kubernetes", "docker"} & set(modules)

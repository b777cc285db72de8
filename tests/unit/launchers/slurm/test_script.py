"""The batch script, also as bash runs it with stand-ins for srun and Apptainer."""

import os
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from meshproof.core.errors import UsageError
from meshproof.launchers.slurm import containers, script
from meshproof.launchers.slurm.request import Request
from tests.settings import load

STAND_INS = {
    "scontrol": "printf '%s\\n' a.b A_2",
    "sinfo": "echo address-of-a",
    "srun": 'while [ "$1" != /bin/sh ]; do shift; done; SLURMD_NODENAME=A_2 exec "$@"',
    "apptainer": 'printf "%s\\0" "$APPTAINERENV_X" "$PYTHONPATH" "$MESHPROOF_CAVEAT" "$@"; exit 1',
}


def request(**options):
    return Request.of(load({"on": "slurm", **options}), "r")


def directives(made):
    lines = script.render(made).splitlines()
    return [line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")]


def run_script(folder, made, **variables):
    """The job's folder."""
    for name, body in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    variables |= {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "PYTHONPATH": "/a"}
    subprocess.run(["bash", "-s"], input=script.render(made).encode(), env=variables)
    return made.workdir / ".meshproof.r.7"


@hypothesis_settings(max_examples=15)
@given(text=st.text("'\"\\$`\n #;END*é", min_size=1, max_size=12))
@example(text="\nEND\nEND_\n$(exit)")
def test_any_text_reaches_the_node_as_typed(tmp_path, text):
    made = request(image="docker://a/b", env=[f"X={text}"], keyword=text, nodes=2)
    log = (run_script(tmp_path, made) / "node-1.log").read_text()
    variable, host_path, _, *arguments, last = log.split("\0")
    assert (variable, host_path, last) == (text, "", "\nmeshproof-node exited with 1\n")
    where = {"--node-rank=1", "--name=A_2", "--address=address-of-a"}
    assert {f"--keyword={text}", *where} <= set(arguments)


@pytest.fixture(autouse=True)
def _a_pull_that_works(monkeypatch):
    monkeypatch.setitem(
        STAND_INS, "apptainer", f'[ "$2" = pull ] && exit; {STAND_INS["apptainer"]}'
    )


def test_a_requeued_job_starts_no_node(tmp_path):
    folder = run_script(tmp_path, request(), SLURM_RESTART_COUNT="1")
    assert {path.name for path in folder.iterdir()} == {"requeued", "ended", "slurm.log"}


@pytest.mark.parametrize(("given", "caveat"), [("8", ""), ("2", "2 GPUs per node, of up to 8")])
def test_gpus_that_the_job_was_not_given_are_a_caveat(tmp_path, slurm, given, caveat):
    slurm.node("A_2")
    folder = run_script(tmp_path, request(image="docker://a").informed(), SLURM_GPUS_ON_NODE=given)
    told = (folder / "node-1.log").read_text().split("\0")[2]
    assert told.removeprefix("Slurm gave the job ") == caveat


def test_it_asks_for_whole_nodes_once():
    asked = directives(request(node=["n[1-2]"], account="ml", reservation="new", partition="gpu"))
    whole = {"--exclusive", "--mem=0", "--gpus-per-node=8", "--ntasks-per-node=1", "--no-requeue"}
    where = {"--nodelist=n1,n2", "--nodes=2", "--account=ml", "--reservation=new"}
    assert {*whole, *where, "--partition=gpu"} <= set(asked)
    assert not any(
        "gpu" in each for each in directives(request(device="cpu")) if "chdir" not in each
    )


def test_the_users_options_take_the_place_of_the_defaults():
    own = ["-t 5", "--mem-per-gpu=9G", "--gres=gpu:a100:2", "--oversubscribe", '--comment=a "#b']
    asked = directives(request(slurm_option=own))
    assert not {"--time=70", "--mem=0", "--gpus-per-node=8", "--exclusive"} & set(asked)
    assert {"--time=5", "--gres=gpu:a100:2", r'--comment="a \"#b"'} <= set(asked)
    assert "--gpus-per-node=8" in directives(request(slurm_option=["--gres=nic:1"]))


def test_the_time_limit_covers_the_duration_and_keeps_within_the_partitions(slurm):
    slurm.node("n1")
    assert "--time=550" in directives(request(duration="8h"))
    assert "--time=240" in directives(request(duration="3h").informed())


@pytest.mark.parametrize(
    ("typed", "pyxis", "runtime", "source"),
    [
        ("registry.example.com/ml/mp:1", True, "pyxis", "registry.example.com#ml/mp:1"),
        ("ml/mp:1", True, "pyxis", "ml/mp:1"),
        ("nvcr.io#ml/mp", False, "pyxis", "nvcr.io#ml/mp"),
        ("ml/mp:1", False, "Apptainer", "docker://ml/mp:1"),
        ("docker://ml/mp:1", True, "Apptainer", "docker://ml/mp:1"),
        ("mp.sif", True, "Apptainer", "{}/mp.sif"),
        ("mp.sqsh", False, "pyxis", "{}/mp.sqsh"),
    ],
)
def test_an_images_form_chooses_its_runtime(
    slurm, monkeypatch, tmp_path, typed, pyxis, runtime, source
):
    monkeypatch.setattr(containers.shutil, "which", lambda name: name)
    slurm.answers["srun"] = "--container-image=[USER@][REGISTRY#]IMAGE" * pyxis
    for name in ("mp.sif", "mp.sqsh"):
        (tmp_path / name).touch()
    image = containers.image(typed)
    assert (image.runtime.value, image.source) == (runtime, source.format(tmp_path))


def test_an_image_file_that_is_missing_is_wrong_usage():
    with pytest.raises(UsageError, match="no such file"):
        request(image="missing.sif")


def test_the_options_of_pyxis_go_to_srun_alone(tmp_path):
    made = request(image="a.io#mp", shared_dir="/data", slurm_option=["--container-writable"])
    step = script.render(made).partition("\nsrun ")[2]
    assert "--container-image=a.io#mp" in step
    assert f"--container-mounts={tmp_path}:{tmp_path},/data:/data" in step
    assert "--container-writable" in step
    assert not any("container-" in each for each in directives(made))

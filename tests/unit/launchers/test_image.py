"""The build context, the engine's streams, and what is asked of Docker."""

import subprocess
import sys
import zipfile

import pytest

from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers import docker_engine
from meshproof.launchers.docker.launch import container_request
from meshproof.launchers.image import context
from meshproof.node.supervisor.options import parse
from tests.settings import load
from tests.support import ROOT, Running


def test_the_base_is_written_into_the_dockerfile():
    assert b"\nARG BASE=vendor/torch:1\n" in context.files("vendor/torch:1")["Dockerfile"]


def test_a_base_cannot_add_instructions():
    with pytest.raises(UsageError, match="--base"):
        context.files("a\nRUN true")


def test_a_context_is_never_written_over_other_files(tmp_path):
    (tmp_path / "Dockerfile").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        context.write(context.files(), tmp_path)


def test_a_wheel_gives_the_same_context_as_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    installed = [sys.executable, "-m", "meshproof"]
    ran = Running(["build", "--context-out=../made"], tmp_path / "site", command=installed).finish()
    assert ran.code == 0, ran.output
    made = tmp_path / "made"
    files = {str(f.relative_to(made)): f.read_bytes() for f in made.rglob("*") if f.is_file()}
    assert files == context.files()
    assert (tmp_path / "site/meshproof/reports/html/templates/page.jinja").exists()


@pytest.mark.parametrize("failure", [{"error": "denied"}, {"errorDetail": {"message": "denied"}}])
def test_a_failure_inside_a_stream_is_an_error(failure):
    with pytest.raises(LaunchError, match="could not push: denied"):
        list(docker_engine.checked("push", [{"status": "Preparing"}, failure]))


@pytest.mark.parametrize(("device", "may_use_cpu"), [("auto", True), ("cuda", False)])
def test_only_auto_lets_a_container_choose_the_cpu(device, may_use_cpu):
    settings = load({"on": "docker", "image": "a:1", "device": device})
    assert (
        "--allow-cpu" in container_request(settings, "run", "node", {})["command"]
    ) == may_use_cpu


@pytest.mark.parametrize("inherited", [{"WORLD_SIZE": "8"}, {"MASTER_ADDR": "localhost"}])
def test_a_container_is_one_node_whatever_variables_its_image_has(inherited, tmp_path):
    settings = load({"on": "docker", "image": "a:1", "shared_dir": str(tmp_path)})
    taken = parse(container_request(settings, "run", "node", {})["command"], inherited)
    assert (taken.nodes, taken.shared_dir, taken.unknown) == (1, "/shared", [])

"""The image and the Docker launcher, on a real engine."""

import contextlib
import io
import os
import secrets
import signal

import docker
import pytest

from meshproof.launchers.docker.launch import DockerLaunch
from tests.cluster.runs import ENDLESS, ONE_CASE, SMALL
from tests.settings import load
from tests.support import Running, eventually, meshproof


@pytest.fixture(scope="module")
def engine():
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def name():
    return f"mp-test-{secrets.token_hex(4)}"


def containers(engine, name):
    """And their volumes."""
    filters = {"label": f"app.kubernetes.io/instance={name}"}
    return engine.api.containers(all=True, filters=filters) + engine.volumes.list(filters=filters)


def test_without_an_image_it_builds_one_passes_and_leaves_nothing(engine, name, tmp_path):
    base = f"--base={os.environ['TEST_BASE_IMAGE']}"
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/helper.py").write_text("SIZE = 2")
    check = "from helper import SIZE\ndef test_size(world): assert world.size == SIZE"
    (tmp_path / "suite/test_mine.py").write_text(check)
    cases = ["--profile=smoke", "--checks=suite", "-k", "ddp_tp or test_mine"]
    world = ["--device=cpu", "--ranks-per-node=2"]
    ran = meshproof("run", "--on=docker", base, f"--name={name}", *world, *cases, folder=tmp_path)
    assert ran.code == 0, ran.output
    assert ran.statuses().pop("test_mine::test_size") == "passed"
    assert len(ran.results["ranks"]) == 2
    assert all(rank["image_digest"].startswith("sha256:") for rank in ran.results["ranks"])
    assert not containers(engine, name)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_the_container_goes_with_the_runner(engine, image, name, number, tmp_path):
    arguments = [
        "--on=docker",
        f"--image={image}",
        f"--name={name}",
        "--ranks-per-node=1",
        *ENDLESS,
    ]
    run = Running(["run", "--device=cpu", *arguments], tmp_path)
    run.wait_for_log("CaseEnded")
    assert len(containers(engine, name)) == 2
    run.process.send_signal(number)
    assert run.finish().code == (143 if number == signal.SIGTERM else -number)
    eventually(lambda: not containers(engine, name), "the container to go", 60)


def test_an_engine_without_gpus_never_runs_on_the_cpu_instead(engine, image, name, tmp_path):
    if "nvidia" in engine.info()["Runtimes"]:
        pytest.skip("this engine has GPUs")
    arguments = ["--on=docker", f"--image={image}", f"--name={name}", "--device=cuda"]
    ran = meshproof("run", *arguments, folder=tmp_path)
    assert ran.code == 3
    assert "with accelerators" in ran.results["reason"]
    assert not containers(engine, name)


def test_a_missing_image_is_named(tmp_path):
    missing = f"{os.environ['TEST_REGISTRY']}/meshproof:never-pushed"
    ran = meshproof("run", "--on=docker", f"--image={missing}", folder=tmp_path)
    assert ran.code == 3
    assert ran.results["reason"].startswith(f"could not pull {missing}")


def test_the_image_runs_as_any_user_with_a_read_only_root(engine, image):
    output = engine.containers.run(
        image,
        [*SMALL, *ONE_CASE],
        user="12345:54321",
        read_only=True,
        tmpfs={"/tmp": ""},
        network_mode="none",
        remove=True,
    )
    assert output.splitlines()[-1].startswith(b"meshproof: PASS")


def test_the_bases_own_python_and_torch_are_kept(engine, name, tmp_path):
    """A virtual environment on top of a system Python that forbids installs, by PEP 668."""
    recipe = f"""FROM {os.environ["TEST_BASE_IMAGE"]}
        RUN python3 -m venv --system-site-packages --without-pip /opt/vendor && touch \
            $(python3 -c 'import sysconfig as s; print(s.get_path("stdlib"))')/EXTERNALLY-MANAGED
        RUN rm -r $(python3 -B -c 'import mpmath; print(*mpmath.__path__)')/__pycache__
        ENV PATH=/opt/vendor/bin:$PATH
        USER 1000"""
    base, _ = engine.images.build(fileobj=io.BytesIO(recipe.encode()), tag=f"{name}:base", rm=True)
    built = meshproof("build", f"--base={name}:base", f"--tag={name}:suite", folder=tmp_path)
    assert built.code == 0, built.output

    def inside(image, script):
        return engine.containers.run(image, ["-c", script], entrypoint="sh", remove=True)

    packages = "python -m pip freeze --all 2>/dev/null"
    assert inside(f"{name}:suite", packages) == inside(base.id, packages)
    assert b"/opt/vendor/bin/python" in inside(f"{name}:suite", "cat $(which meshproof-node)")
    compiled = "import mpmath, os; print(os.path.exists(mpmath.__cached__))"
    assert inside(f"{name}:suite", f"python -B -c '{compiled}'") == b"True\n"
    assert b"pynvml.py" in inside(f"{name}:suite", "ls /opt/meshproof/dependencies")
    for tag in ("suite", "base"):
        engine.images.remove(f"{name}:{tag}")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--python=/no/python"], "the base image has no Python with torch"),
        (["--platform=linux/s390x"], "could not build"),
        (["--tag=localhost:1/meshproof:refused", "--push"], "could not push"),
    ],
    ids=["no torch", "another processor", "push"],
)
def test_a_failed_build_or_push_is_an_error(arguments, said, tmp_path):
    ran = meshproof("build", f"--base={os.environ['TEST_BASE_IMAGE']}", *arguments, folder=tmp_path)
    assert ran.code == 3
    assert said in ran.output.splitlines()[-1]


def test_a_rank_killed_for_memory_is_named_as_such(engine, image):
    script = (
        "echo 'def test_greedy(): assert [bytearray(b\"x\") * 10**8 for _ in range(99)]' >greedy.py"
        " && exec meshproof-node --device=cpu --ranks-per-node=1 --checks=greedy.py -m greedy"
    )
    limits = {"mem_limit": "1500m", "memswap_limit": "1500m", "network_mode": "none"}
    container = engine.containers.run(image, ["-c", script], entrypoint="sh", detach=True, **limits)
    try:
        assert container.wait()["StatusCode"] == 1
        assert b"rank 0 was killed by SIGKILL for lack of memory" in container.logs()
    finally:
        container.remove(force=True)


def test_the_engines_own_machine_is_asked_for_its_devices(image, name):
    options = {"on": "docker", "image": image}
    host = DockerLaunch(load(options), name)._host
    assert host._files(("/dev/null",)) == {"devices": ["/dev/null"], "group_add": ["0"]}
    assert host._files(("/dev/null", "/dev/no-such-gpu")) == {}


def test_a_shared_folder_that_the_container_cannot_write_stops_the_run(
    engine, image, name, tmp_path
):
    """The runner's root may write anywhere, and the container's has no capabilities."""
    if os.getuid():
        pytest.skip("only root can make a folder that it may write and does not own")
    (tmp_path / "theirs").mkdir()
    os.chown(tmp_path / "theirs", 12345, 12345)
    arguments = ["--on=docker", f"--image={image}", f"--name={name}", "--shared-dir=theirs"]
    ran = meshproof("run", *arguments, folder=tmp_path)
    assert (ran.code, ran.results["suspects"]) == (3, [])
    assert "cannot write to --shared-dir theirs" in ran.results["reason"]
    assert not containers(engine, name)

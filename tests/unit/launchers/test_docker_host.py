"""A Docker engine may be remote or rootless, so its machine is asked, and never this one."""

import socket
import sys

import pytest
from docker.errors import APIError

from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers import docker_engine
from meshproof.launchers.docker.host import EngineHost

AMD, NVIDIA = ("/dev/kfd", "/dev/dri"), ("/dev/nvidiactl",)


def machine(*files, **info):
    """A stand-in for an engine with these device files."""

    def trial(_, options):
        for path in set(options["devices"]) - set(files):
            raise APIError(f'error adding custom device "{path}": no such file or directory')
        return 0, "110\n44\n110\n"

    return EngineHost(info, trial)


@pytest.mark.parametrize(
    ("device", "host", "passed"),
    [
        ("cpu", machine(*AMD, *NVIDIA), None),
        ("auto", machine("/dev/dri"), None),
        ("auto", machine(Runtimes={"nvidia": {}}), "device_requests"),
        ("auto", machine(*NVIDIA), "device_requests"),
        ("auto", machine(*AMD), "devices"),
        ("cuda", machine(), "device_requests"),
        ("cuda", machine(*AMD), "devices"),
        ("xpu", machine(*NVIDIA), "devices"),
    ],
)
def test_the_engines_accelerators_are_passed_in_where_asked_for(device, host, passed):
    assert next(iter(host.devices(device)), None) == passed


def test_the_groups_are_those_of_the_engines_files():
    assert machine(*AMD).devices("auto")["group_add"] == ["110", "44"]


def test_an_engine_that_will_not_say_is_not_taken_to_have_no_gpus():
    def refuse(*_):
        raise APIError("authorization denied by plugin")

    with pytest.raises(APIError):
        EngineHost({}, refuse).devices("auto")


def test_under_a_rootless_engine_the_containers_root_writes_the_shared_folder(monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 1000)

    def trial(_, options):
        return (0, "") if options["user"] == "0:0" else (1, "mktemp: Permission denied")

    assert EngineHost({"SecurityOptions": ["name=rootless"]}, trial).shared_folder(".")
    with pytest.raises(LaunchError, match=r"on far cannot write.*Permission denied.*user 1000"):
        EngineHost({"Name": "far", "SecurityOptions": ["name=userns"]}, trial).shared_folder(".")


@pytest.mark.parametrize(
    ("scheme", "said"), [("tcp", "nothing answers there.*refused"), ("ssh", r"docker\[ssh\]")]
)
def test_an_engine_out_of_reach_gives_the_real_cause(scheme, said, monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", None)
    monkeypatch.delattr("docker.api.client.SSHHTTPAdapter", raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DOCKER_HOST", f"{scheme}://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UsageError, match=said):
            docker_engine.connect()

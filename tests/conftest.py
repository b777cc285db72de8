import pytest
from hypothesis import HealthCheck, settings

from meshproof import health
from tests.standins import accelerator, nvml

pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def standin():
    """The variables with which a process finds the stand-in accelerator, for `env=`."""
    return accelerator.environment()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.compile_into(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(nvml_library, tmp_path):
    """The stand-in for NVML, with healthy GPUs."""
    made = nvml.Driver(tmp_path / "nvml.txt", nvml_library)
    made.set(**nvml.HEALTHY)
    return made


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Stands in for the folder above /sys, /dev and /proc, in this process."""
    monkeypatch.setattr(health, "ROOT", tmp_path / "root")
    return tmp_path / "root"

import pytest
from hypothesis import HealthCheck, settings

from tests.standins import accelerator

pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def standin():
    """The variables with which a process finds the stand-in accelerator, for `env=`."""
    return accelerator.environment()

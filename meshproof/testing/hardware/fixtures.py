"""The fixtures of the families `health`, `device` and `fabric`. None is public."""

import zlib
from collections.abc import Iterator

import pytest

from meshproof.core.rank_config import Job
from meshproof.health.monitor import Monitor
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.fixtures import JOB
from meshproof.testing.hardware.fabric import Fabric
from meshproof.testing.hardware.load import Effort, effort_for
from meshproof.testing.hardware.sensors import monitor_of
from meshproof.testing.hardware.store_exchange import Board
from meshproof.testing.hardware.verification import Answers
from meshproof.testing.world import World


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A case for each health rule. And one over the world, and one within each node."""
    job = metafunc.config.stash[JOB]
    if "monitor" in metafunc.fixturenames and (
        mark := metafunc.definition.get_closest_marker("rules")
    ):
        none = pytest.param("no_device", marks=pytest.mark.skip(reason="CPU ranks have no sensors"))
        metafunc.parametrize("rule", [none] if job.device == "cpu" else mark.args[0])
    if "within_node" in metafunc.fixturenames:
        ways = [True, False] if job.nodes > 1 and job.ranks_per_node > 1 else [False]
        metafunc.parametrize("within_node", ways, ids=lambda way: "node" if way else "world")


@pytest.fixture
def job(pytestconfig: pytest.Config) -> Job:
    return pytestconfig.stash[JOB]


@pytest.fixture
def effort(world: World, job: Job) -> Iterator[Effort]:
    yield effort_for(world, job)
    devices.release(world.device)  # NCCL allocates outside torch's cache


@pytest.fixture
def answers(world: World, evidence: Evidence, effort: Effort) -> Answers:
    return Answers(world.device, evidence, effort.repeats)


@pytest.fixture
def monitor(world: World) -> Monitor:
    return monitor_of(world)


@pytest.fixture
def board(request: pytest.FixtureRequest, world: World, seed: int) -> Board:
    return Board(world, f"{zlib.crc32(request.node.name.encode()):x}-{seed}")


@pytest.fixture
def fabric(
    world: World, evidence: Evidence, board: Board, effort: Effort, job: Job, seed: int
) -> Fabric:
    if world.size == 1:
        pytest.skip("one rank has nobody to talk to")
    return Fabric(world, evidence, board, effort, seed, job.max_bytes)

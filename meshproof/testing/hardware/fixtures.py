"""The fixtures of the families `health`, `device` and `fabric`. None is public."""

import zlib
from collections.abc import Iterator

import pytest

from meshproof.core.rank_config import RankConfig
from meshproof.health.monitor import Monitor
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.fixtures import RANK_CONFIG
from meshproof.testing.hardware.fabric import Fabric
from meshproof.testing.hardware.load import LoadProfile, load_for
from meshproof.testing.hardware.sensors import monitor_of
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.hardware.verification import DeviceVerifier
from meshproof.testing.world import World


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A case for each health rule. And one over the world, and one within each node."""
    rank_config = metafunc.config.stash[RANK_CONFIG]
    if "monitor" in metafunc.fixturenames and (
        mark := metafunc.definition.get_closest_marker("rules")
    ):
        none = pytest.param("no_device", marks=pytest.mark.skip(reason="CPU ranks have no sensors"))
        metafunc.parametrize("rule", [none] if rank_config.device == "cpu" else mark.args[0])
    if "within_node" in metafunc.fixturenames:
        ways = (
            [True, False] if rank_config.nodes > 1 and rank_config.ranks_per_node > 1 else [False]
        )
        metafunc.parametrize("within_node", ways, ids=lambda way: "node" if way else "world")


@pytest.fixture
def rank_config(pytestconfig: pytest.Config) -> RankConfig:
    return pytestconfig.stash[RANK_CONFIG]


@pytest.fixture
def load_profile(world: World, rank_config: RankConfig) -> Iterator[LoadProfile]:
    yield load_for(world, rank_config)
    devices.release(world.device)  # NCCL allocates outside torch's cache


@pytest.fixture
def verifier(world: World, evidence: Evidence, load_profile: LoadProfile) -> DeviceVerifier:
    return DeviceVerifier(world.device, evidence, load_profile.repeats)


@pytest.fixture
def monitor(world: World) -> Monitor:
    return monitor_of(world)


@pytest.fixture
def store_exchange(request: pytest.FixtureRequest, world: World, seed: int) -> StoreExchange:
    return StoreExchange(world, f"{zlib.crc32(request.node.name.encode()):x}-{seed}")


@pytest.fixture
def fabric(
    world: World,
    evidence: Evidence,
    store_exchange: StoreExchange,
    load_profile: LoadProfile,
    rank_config: RankConfig,
    seed: int,
) -> Fabric:
    if world.size == 1:
        pytest.skip("one rank has nobody to talk to")
    return Fabric(world, evidence, store_exchange, load_profile, seed, rank_config.max_bytes)

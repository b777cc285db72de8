"""The fixtures of the family `throughput`. None is public."""

from collections.abc import Iterator

import pytest
import torch

from meshproof.core.rank_config import RankConfig
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import GIB, LoadProfile
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.throughput import sizes
from meshproof.testing.throughput.compute import LoneLayer
from meshproof.testing.throughput.timing import Throughput
from meshproof.testing.training.mesh import Mesh2D
from meshproof.testing.world import World

_MOST_WHEN_UNJUDGED = 4 * GIB  # of a device's memory, where its speed means nothing


@pytest.fixture
def in_bfloat16(store_exchange: StoreExchange) -> None:
    store_exchange.skip_unless_all_compute_in(torch.bfloat16)


@pytest.fixture
def lone_layer(world: World, in_bfloat16: None) -> LoneLayer:
    fast_host = world.device.type == "cpu" and devices.host_has_bfloat16_kernels()
    return LoneLayer(sizes.for_one_layer(_memory(world)[0], fast_host), world.device)


@pytest.fixture
def throughput(
    world: World,
    mesh: Mesh2D,
    rank_config: RankConfig,
    load_profile: LoadProfile,
    store_exchange: StoreExchange,
    evidence: Evidence,
    seed: int,
    in_bfloat16: None,
) -> Iterator[Throughput]:
    total, free = store_exchange.decide(
        _memory(world), lambda every: [min(each) for each in zip(*every, strict=True)]
    )
    if rank_config.selftest:
        total = min(total, _MOST_WHEN_UNJUDGED)
    shape = sizes.for_training(total, free, mesh.tp.size(), world.ranks_per_node)
    long = world.profile == "burn-in" and not rank_config.selftest
    yield Throughput(shape, long, world, load_profile, store_exchange, evidence, seed)
    devices.collect(world.device)


def _memory(world: World) -> tuple[int, int]:
    """This rank's part of its accelerator's, and of what is free of it."""
    if world.device.type == "cpu":
        return 0, 0
    devices.collect(world.device)
    total, free = devices.total_bytes(world.device), devices.free_bytes(world.device)
    if world.may_share_device:
        return min(total // world.size, _MOST_WHEN_UNJUDGED), free // world.size
    return total, free

"""The fixtures that every check can take."""

import pytest
import torch

from meshproof.core.rank_config import RankConfig
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.world import World

RANK_CONFIG = pytest.StashKey[RankConfig]()
WORLD = pytest.StashKey[World]()
EVIDENCE = pytest.StashKey[Evidence]()
SEED = pytest.StashKey[int]()


@pytest.fixture(scope="session")
def world(pytestconfig: pytest.Config) -> World:
    """This rank, its device, and the size of the world."""
    return pytestconfig.stash[WORLD]


@pytest.fixture
def evidence(request: pytest.FixtureRequest) -> Evidence:
    """Notes mismatches without leaving the other ranks waiting."""
    item: pytest.Item = request.node
    return item.stash[EVIDENCE]


@pytest.fixture
def seed(request: pytest.FixtureRequest) -> int:
    """The same on every rank, and new in each repeat."""
    item: pytest.Item = request.node
    return item.stash[SEED]


def skip_without(dtype: torch.dtype, device: torch.device) -> None:
    """For a check that needs a precision which some devices lack."""
    if not devices.computes_in(device, dtype):
        pytest.skip(f"this device does not compute in {dtype}")

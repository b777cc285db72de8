"""The fixtures of the family `sdc`. None is public."""

import pytest

from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.sensors import facts_of
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc.vote import Vote
from meshproof.testing.sdc.work import Workload
from meshproof.testing.world import World


@pytest.fixture
def vote(world: World, evidence: Evidence, store_exchange: StoreExchange) -> Vote:
    return Vote(world, evidence, store_exchange, facts_of(world))


@pytest.fixture
def workload(world: World, load_profile: LoadProfile, seed: int) -> Workload:
    return Workload(world.device, load_profile.side, seed)

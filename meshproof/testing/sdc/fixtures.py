"""The fixtures of the family `sdc`. None is public."""

import pytest

from meshproof.health.monitor import Monitor
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.sdc.vote import Vote
from meshproof.testing.sdc.work import Workload
from meshproof.testing.world import World


@pytest.fixture
def vote(world: World, evidence: Evidence, store_exchange: StoreExchange, monitor: Monitor) -> Vote:
    facts = devices.facts(world.device, world.backend) | monitor.facts
    return Vote(world, evidence, store_exchange, facts)


@pytest.fixture
def workload(world: World, load_profile: LoadProfile, seed: int) -> Workload:
    return Workload(world.device, load_profile.side, seed)

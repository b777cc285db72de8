"""What the drivers say of each GPU and RDMA port. Each rule is a case, so each can be waived."""

import pytest

from meshproof.health.monitor import AFTER_LOAD, BEFORE_LOAD, Monitor
from meshproof.testing import Evidence, World
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.products import dense_product, training_precision
from meshproof.testing.hardware.verification import DeviceVerifier

pytestmark = pytest.mark.scope("health")

_SECONDS_OF_LOAD = 1  # for a link to come up to speed


@pytest.mark.smoke
@pytest.mark.gate
@pytest.mark.rules(BEFORE_LOAD)
def test_before_load(world: World, monitor: Monitor, evidence: Evidence, rule: str) -> None:
    """No fault stands from before the run."""
    _apply(rule, world, monitor, evidence)


@pytest.mark.smoke
@pytest.mark.gate
@pytest.mark.last
@pytest.mark.rules(AFTER_LOAD)
def test_after_load(
    world: World,
    monitor: Monitor,
    evidence: Evidence,
    verifier: DeviceVerifier,
    load_profile: LoadProfile,
    rule: str,
) -> None:
    """Nor has one come during it. If the selection had no load, a short one is run here."""
    if monitor.needs_load:
        product = dense_product(training_precision(world.device), load_profile.side, world.device)
        with monitor.under_load():
            verifier.under_load(
                "a product", product.compute, min(_SECONDS_OF_LOAD, load_profile.load_seconds)
            )
    _apply(rule, world, monitor, evidence)


def _apply(rule: str, world: World, monitor: Monitor, evidence: Evidence) -> None:
    judgement = monitor.judge(rule)
    for finding in judgement.findings:
        if world.local_rank == 0 or not finding.of_nic:  # all of a node's ranks see its ports
            evidence.report(finding)
    if rule == AFTER_LOAD[0] or evidence.findings:
        evidence.facts |= monitor.facts
        if world.local_rank == 0:
            evidence.facts |= {f"rdma {port.name}": str(port) for port in monitor.ports}
    if judgement.skipped:
        pytest.skip(judgement.skipped)

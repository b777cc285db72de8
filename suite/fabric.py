"""The links between devices and nodes: what arrives, how fast, and by which way."""

import pytest
import torch.distributed as dist

from meshproof.core import expectations
from meshproof.core.measurements import BUS, NODE_BUS, RDMA_RATE, Finding
from meshproof.core.rank_config import RankConfig
from meshproof.core.text import some_of
from meshproof.health.monitor import Monitor
from meshproof.health.rdma import Port
from meshproof.testing import Evidence, World, devices
from meshproof.testing.hardware import transport
from meshproof.testing.hardware.collectives import COLLECTIVES, Collective
from meshproof.testing.hardware.fabric import Fabric
from meshproof.testing.hardware.pairs import PairSweep
from meshproof.testing.hardware.slow_pairs import SlowPairs

pytestmark = pytest.mark.scope("link")

_STEPS_IN_A_CASE_TIMEOUT = 5
_NO_GPUDIRECT = "RDMA goes through the host's memory, without GPUDirect: is nvidia-peermem loaded?"


# First, since a dead link costs it one step, and a collective the whole case timeout.
@pytest.mark.smoke
@pytest.mark.gate
def test_pairs(fabric: Fabric, rank_config: RankConfig) -> None:
    """Every pair of nodes on every rail, and of ranks in a node: reachable, exact and not slow."""
    sweep = PairSweep(fabric, rank_config.case_timeout / _STEPS_IN_A_CASE_TIMEOUT)
    sweep.meet_every_peer()
    SlowPairs(fabric, sweep).find()
    sweep.record_figures()


@pytest.mark.smoke
@pytest.mark.gate
def test_transport(
    world: World, fabric: Fabric, evidence: Evidence, rank_config: RankConfig, monitor: Monitor
) -> None:
    """Nodes with RDMA do not talk over sockets, and none has less of it than its peers.

    The sweep shows neither: all are equally slow, or a rank borrows its neighbour's NIC.
    """
    devices.meet(dist.group.WORLD, fabric.device)
    paths = transport.logged(world)
    if world.ranks_per_node > 1:
        by_nvlink = bool(monitor.gpu and monitor.gpu.reaches_all_by_nvlink())
        evidence.facts |= transport.within_node(paths, by_nvlink)
        if by_nvlink and paths.shared_memory:
            evidence.report(Finding("NCCL goes through the host's memory, past the GPUs' NVLinks"))
    if world.nodes == 1:
        pytest.skip("one node uses no network")
    if not paths.network:
        pytest.skip(f"{world.backend} did not say which transport it uses")
    evidence.facts |= transport.between_nodes(paths)

    if ports := transport.chosen_ports(world, paths):
        rate = sum(port.gigabits for port in ports if port.active)
        evidence.compare_speed(RDMA_RATE, rate, slow_below=0.99, if_slow=transport.weakest(ports))
    if not expectations.is_sockets(evidence.facts[expectations.TRANSPORT]):
        if paths.nics and not paths.gpudirect:
            evidence.report(Finding(_NO_GPUDIRECT, of_nic=True))
    elif not any(
        expectations.parse(each).name == expectations.TRANSPORT for each in rank_config.expect
    ):
        _require_no_rdma(transport.usable_ports(world), evidence)


def _require_no_rdma(ports: list[Port], evidence: Evidence) -> None:
    unused = some_of(port.name for port in ports if port.active)
    evidence.require(
        not unused,
        f"data goes over sockets, past the RDMA ports {unused}",
        "Give the pods these devices with --resource, and check the image's RDMA libraries, "
        "NCCL_IB_* and FI_PROVIDER. To accept sockets, add --expect transport=socket.",
    )
    if ports and not unused:
        evidence.report(Finding("data goes over sockets, as every RDMA port is down", of_nic=True))


@pytest.mark.gate("world-all_reduce_sum")
@pytest.mark.parametrize("collective", COLLECTIVES, ids=lambda collective: collective.name)
def test_collective(
    fabric: Fabric, evidence: Evidence, collective: Collective, within_node: bool
) -> None:
    """Exact at every size from one word up, each several times, and timed."""
    with fabric.group(within_node, collective.most_ranks) as group:
        curve = evidence.curve = fabric.sweep(collective, group)
    if collective.name == "all_reduce_sum":
        evidence.figures[BUS if curve.across_nodes else NODE_BUS] = curve.bandwidths[-1]

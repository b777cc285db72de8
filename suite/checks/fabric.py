"""The links between devices and nodes: what arrives, how fast, and by which way."""

import pytest
import torch.distributed as dist

from meshproof import expectations
from meshproof.measures import BUS, NODE_BUS, RDMA_RATE
from meshproof.text import some_of
from suite import devices
from suite.hardware import rdma, transport
from suite.hardware.collectives import COLLECTIVES, Collective
from suite.hardware.fabric import Fabric
from suite.hardware.pairs import PairSweep
from suite.hardware.slow_pairs import SlowPairs
from suite.harness.messages import Job
from suite.harness.rank.evidence import Evidence
from suite.harness.rank.world import World

_STEPS_IN_A_CASE_TIMEOUT = 5


# First, since a dead link costs it one step, and a collective the whole case timeout.
@pytest.mark.smoke
def test_pairs(world: World, fabric: Fabric, evidence: Evidence, job: Job) -> None:
    """Every pair of nodes on every rail, and of ranks in a node: reachable, exact and not slow."""
    before = rdma.ports() if world.local_rank == 0 else []
    sweep = PairSweep(fabric, job.case_timeout / _STEPS_IN_A_CASE_TIMEOUT)
    sweep.meet_every_peer()
    SlowPairs(fabric, sweep).find()
    sweep.record_figures()

    for was, port in zip(before, rdma.ports() if before else [], strict=False):
        rises = port.rises_since(was)
        evidence.facts[f"rdma {port.name}"] = f"{port}; in the sweep: {rises or 'none'}"
        if rises:
            evidence.note(f"port {port.name} of {job.node_name} counted errors: {rises}")


@pytest.mark.smoke
def test_transport(world: World, fabric: Fabric, evidence: Evidence, job: Job) -> None:
    """Nodes with RDMA do not talk over sockets, and none has less of it than its like peers.

    The sweep shows neither: all are equally slow, or a rank borrows its neighbour's NIC.
    """
    if world.nodes == 1:
        pytest.skip("one node uses no network")
    devices.meet(dist.group.WORLD, fabric.device)
    if not (used := transport.in_use(world)):
        pytest.skip(f"{world.backend} did not say which transport it uses")
    evidence.facts[expectations.TRANSPORT] = used

    ports = transport.better_ports(world)
    if ports or ("nccl" in world.backend and rdma.ports()):
        evidence.compare_speed(RDMA_RATE, sum(port.gigabits for port in ports), slow_below=0.99)
    chosen = any(expectations.parse(each).name == expectations.TRANSPORT for each in job.expect)
    unused = ports if used == transport.SOCKET and not chosen else []
    evidence.require(
        not unused,
        f"data goes over sockets, past the RDMA ports {some_of(port.name for port in unused)}",
        "Give the pods these devices with --resource, and check the image's RDMA libraries and "
        "NCCL_IB_*. To accept sockets, add --expect transport=socket.",
    )


@pytest.mark.parametrize("collective", COLLECTIVES, ids=lambda collective: collective.name)
def test_collective(
    fabric: Fabric, evidence: Evidence, collective: Collective, within_node: bool
) -> None:
    """Exact at every size from one word up, each several times, and timed."""
    with fabric.group(within_node, collective.most_ranks) as group:
        curve = evidence.curve = fabric.sweep(collective, group)
    if collective.name == "all_reduce_sum":
        evidence.figures[BUS if curve.across_nodes else NODE_BUS] = curve.bandwidths[-1]

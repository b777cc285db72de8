"""What carries a rank's data, within its node and to the others, in the words of `--expect`."""

import json
import os
import sys

from meshproof.core import expectations
from meshproof.core.expectations import (
    GPUDIRECT,
    NIC,
    NVLS,
    PEER_TRANSPORT,
    PROVIDER,
    SOCKET,
    TRANSPORT,
)
from meshproof.core.scratch import Scratch
from meshproof.core.serialization import from_data
from meshproof.core.text import some_of, yes_or_no
from meshproof.health import nccl_log, rdma
from meshproof.health.nccl_log import Paths
from meshproof.testing.clocks import comes_true
from meshproof.testing.world import World

_SECONDS_FOR_THE_LOG = 10


def logged(world: World) -> Paths:
    """After a collective. NCCL tells only its log, which the supervisor reads."""
    if "nccl" not in world.backend:
        return Paths(network=SOCKET if "gloo" in world.backend else "")
    told = Scratch.of_this_rank().paths(world.rank)
    told.unlink(missing_ok=True)
    print(f"\n{nccl_log.REQUEST}", file=sys.__stdout__, flush=True)
    answered = comes_true(told.exists, _SECONDS_FOR_THE_LOG, pause=0.02)
    return from_data(Paths, json.loads(told.read_text())) if answered else Paths()


def within_node(paths: Paths, by_nvlink: bool) -> dict[str, str]:
    """The slowest path to any of the node's other ranks. P2P is PCIe or NVLink to NCCL's log."""
    facts = {} if paths.nvls is None else {NVLS: yes_or_no(paths.nvls)}
    if paths.shared_memory or paths.p2p:
        direct = "nvlink (p2p)" if by_nvlink else "p2p"
        return {**facts, PEER_TRANSPORT: "shm" if paths.shared_memory else direct}
    return {**facts, PEER_TRANSPORT: "net"} if paths.nics else facts


def between_nodes(paths: Paths) -> dict[str, str]:
    facts = {TRANSPORT: _network(paths), PROVIDER: paths.provider}
    if paths.nics:
        number = max(paths.nics, key=paths.nics.__getitem__)
        named = paths.ports.get(number) if facts[TRANSPORT].startswith("ib") else None
        facts |= {NIC: named or f"{paths.network}/{number}", GPUDIRECT: yes_or_no(paths.gpudirect)}
    return {name: value for name, value in facts.items() if value}


def _network(paths: Paths) -> str:
    """NCCL names the plugin, which is not always the path."""
    name = paths.network
    if "libfabric" in name or "ofi" in name.split():
        over_sockets = expectations.is_sockets(paths.provider) or paths.provider.startswith("udp")
        return f"{SOCKET} (ofi provider {paths.provider})" if over_sockets else name
    if expectations.is_sockets(name) or not (paths.ports or name.startswith("ib")):
        return name
    details = ", ".join(["roce"] * paths.roce + [name] * (name != "ib"))
    return f"ib ({details})" if details else "ib"


def nic_choice(world: World) -> str | None:
    """NCCL_IB_HCA, or None if this world has no use for RDMA. gloo can use none."""
    of_use = world.device.type != "cpu" and "gloo" not in world.device_backend
    return os.environ.get("NCCL_IB_HCA", "") if of_use and not world.shares_device else None


def usable_ports(world: World) -> list[rdma.Port]:
    """Whatever NCCL_IB_HCA says, since NCCL takes sockets if that matches no port."""
    return [] if nic_choice(world) is None else rdma.for_nccl(rdma.ports())


def chosen_ports(world: World, paths: Paths) -> list[rdma.Port]:
    """Those that NCCL lists, and those that it would list if they were up."""
    if (choice := nic_choice(world)) is None:
        return []
    every = rdma.ports()
    listed = [port for port in every if port.name in paths.ports.values()]
    found = rdma.for_nccl(every, choice)
    return (
        [*rdma.for_nccl(listed), *(port for port in found if not port.active)] if listed else found
    )


def weakest(ports: list[rdma.Port]) -> str:
    """The ports that would explain a lower rate than other nodes have: those behind, or all."""
    best = max(port.gigabits * port.active for port in ports)
    behind = [port for port in ports if port.gigabits * port.active < best] or ports
    states = (f"at {p.gigabits:g} Gb/s" if p.active else p.state for p in behind)
    return some_of(
        (f"{port.name} is {state}" for port, state in zip(behind, states, strict=True)), 8
    )

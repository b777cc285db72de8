"""What carries the ranks' data between nodes."""

import os
import time
from pathlib import Path

from suite.hardware import rdma
from suite.harness.messages import TRANSPORT_VARIABLE
from suite.harness.rank.world import World

SOCKET = "socket"
_SECONDS_FOR_THE_LOG = 10


def in_use(world: World) -> str:
    """After a collective. NCCL tells only its log, which the supervisor reads. Empty if unknown."""
    if "nccl" not in world.backend:
        return SOCKET if "gloo" in world.backend else ""
    told = Path(os.environ[TRANSPORT_VARIABLE])
    deadline = time.monotonic() + _SECONDS_FOR_THE_LOG
    while not told.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    name = told.read_text().lower() if told.exists() else ""
    return f"ib ({name})" if name.startswith("ibext") else name  # NVIDIA's plugin for InfiniBand


def better_ports(world: World) -> list[rdma.Port]:
    """Those that the back end could use in place of sockets. gloo can use none."""
    found = rdma.ports() if "nccl" in world.backend else []
    return [port for port in found if port.should_carry_traffic]

"""What a node can tell of its machine without torch."""

import contextlib
import platform
import re
import resource
from collections.abc import Mapping
from dataclasses import dataclass

from meshproof import health
from meshproof.core.rank_config import RankConfig
from meshproof.health import rdma

_ENOUGH_LOCKED = 1 << 30  # NCCL registers buffers for every peer and channel
_CAP_IPC_LOCK = 14


@dataclass(frozen=True)
class Machine:
    facts: dict[str, str]
    warnings: tuple[str, ...] = ()  # each names its fix
    obstacle: str = ""  # why no case between nodes could pass


def inspect(rank_config: RankConfig, environment: Mapping[str, str], shared: bool) -> Machine:
    """`shared`: all nodes are on this machine, so NCCL needs no network between them."""
    lock_limit, (usable, hidden) = _raise_lock_limit(), rdma.adapters()
    unlimited = lock_limit == resource.RLIM_INFINITY
    limit = "unlimited" if unlimited else f"{lock_limit >> 10} KiB"
    facts = {
        "kernel": platform.release(),
        "locked_memory": limit,
        "rdma_devices": ", ".join(usable) or "none",
    }
    # Only the launcher knows of accelerators that this container was not given.
    warnings = [environment["MESHPROOF_CAVEAT"]] if environment.get("MESHPROOF_CAVEAT") else []
    if shared or not _wants_rdma(rank_config, environment):
        return Machine(facts, tuple(warnings))
    if hidden and not usable:
        warnings.append(
            "the machine has RDMA devices that its pod was not given: ask for them with --resource"
        )
    ports = rdma.for_nccl(rdma.ports(), environment.get("NCCL_IB_HCA", ""))
    too_low = not unlimited and lock_limit < _ENOUGH_LOCKED and not _may_lock_anything()
    obstacle = (
        f"the locked-memory limit of {limit} is too low for RDMA. On Kubernetes, add "
        "--lock-memory. Elsewhere, raise it, as with `ulimit -l unlimited`"
    )
    blocked = too_low and any(port.active and port.given for port in ports)
    return Machine(facts, tuple(warnings), obstacle if blocked else "")


def _wants_rdma(rank_config: RankConfig, environment: Mapping[str, str]) -> bool:
    declined = rank_config.backend == "gloo" or rdma.is_declined(environment)
    return rank_config.device != "cpu" and rank_config.nodes > 1 and not declined


def _raise_lock_limit() -> int:
    """As far as is allowed. The ranks inherit it."""
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]


def _may_lock_anything() -> bool:
    with contextlib.suppress(OSError):
        found = re.search(r"CapEff:\s*([0-9a-f]+)", (health.ROOT / "proc/self/status").read_text())
        return bool(found and int(found[1], 16) >> _CAP_IPC_LOCK & 1)
    return False

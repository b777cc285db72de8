"""What a node can tell of its machine without torch."""

import contextlib
import os
import platform
import re
import resource
from pathlib import Path

from suite.hardware import rdma

_ENOUGH_LOCKED = 1 << 30  # NCCL registers buffers for every peer and channel
_CAP_IPC_LOCK = 14


def inspect(device: str, nodes: int) -> tuple[dict[str, str], tuple[str, ...]]:
    """Facts for the results, and warnings that each name their fix."""
    facts, warnings = describe(Path("/"), _raise_lock_limit(), device != "cpu" and nodes > 1)
    # Only the launcher knows of accelerators that this container was not given.
    caveat = os.environ.get("MESHPROOF_CAVEAT")
    return {"kernel": platform.release(), **facts}, (*warnings, *([caveat] if caveat else []))


def describe(root: Path, lock_limit: int, wants_rdma: bool) -> tuple[dict[str, str], list[str]]:
    usable, hidden = rdma.adapters(root)
    unlimited = lock_limit == resource.RLIM_INFINITY
    limit = "unlimited" if unlimited else f"{lock_limit >> 10} KiB"
    facts = {"locked_memory": limit, "rdma_devices": ", ".join(usable) or "none"}
    warnings = []
    if wants_rdma and hidden and not usable:
        warnings.append(
            "the machine has RDMA devices that its pod was not given: ask for them with --resource"
        )
    too_low = not unlimited and lock_limit < _ENOUGH_LOCKED and not _may_lock_anything(root)
    if wants_rdma and usable and too_low:
        warnings.append(
            f"the locked-memory limit of {limit} is too low for RDMA: set LimitMEMLOCK=infinity "
            "in the container runtime's systemd unit (IPC_LOCK helps only root)"
        )
    return facts, warnings


def _raise_lock_limit() -> int:
    """As far as is allowed. The ranks inherit it."""
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]


def _may_lock_anything(root: Path) -> bool:
    with contextlib.suppress(OSError):
        found = re.search(r"CapEff:\s*([0-9a-f]+)", (root / "proc/self/status").read_text())
        return bool(found and int(found[1], 16) >> _CAP_IPC_LOCK & 1)
    return False

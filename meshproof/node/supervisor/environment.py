"""The environment that torchrun and the ranks get."""

from collections.abc import Mapping

from meshproof.core.rank_config import RankConfig
from meshproof.core.rendezvous import TOKEN_VARIABLE

# An operator's variables describe nodes, not ranks, and torchrun takes PET_* for its own flags.
_CONTRADICTING = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_DEFAULTS = {
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # sets must come out in one order on every rank
    "TORCH_FR_BUFFER_SIZE": "2000",  # the flight recorder, which tells who is behind in a hang
    "TORCH_NCCL_ENABLE_TIMING": "1",  # with which it also tells whose device is behind
    # torchrun's 1 aborts the communicator first, and a rank may then read an unfinished buffer.
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "3",
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1000",  # the watchdog sleeps it four times, then aborts
}
# glibc would give each large tensor's pages back, and the next one would fault them in again.
_DEFAULTS_ON_CPUS = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_FORCED = {
    "PYTHONUNBUFFERED": "1",  # of C's streams too: NCCL never flushes its log
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",  # NVIDIA's images turn it on
}
# Each rank that shares a device seems a host of its own to NCCL, and must not look for a fabric.
_SHARING = {"NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1", "NCCL_MNNVL_ENABLE": "0"}
# The first would strip assertions, and the second would take NCCL's log from the supervisor.
_NEVER_PASSED = ("PYTHONOPTIMIZE", "NCCL_DEBUG_FILE", TOKEN_VARIABLE)


def rank_environment(
    own: Mapping[str, str], rank_config: RankConfig, interface: str | None
) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in own.items()
        if not name.startswith("PET_") and name not in (*_CONTRADICTING, *_NEVER_PASSED)
    }
    chosen = (
        {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
        if interface
        else {}
    )
    named = {"MESHPROOF_NODE_NAME": rank_config.node_name, **_nccl_log(own)}
    forced = _FORCED | (_SHARING if rank_config.shares_device else {})
    defaults = _DEFAULTS | (_DEFAULTS_ON_CPUS if rank_config.device == "cpu" else {})
    return {**defaults, **chosen, **inherited, **forced, **named, **rank_config.as_environment()}


def wants_nccl_info(own: Mapping[str, str]) -> bool:
    return own.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")


def _nccl_log(own: Mapping[str, str]) -> dict[str, str]:
    """NCCL names its transport only in its log, and that must reach the supervisor."""
    if not wants_nccl_info(own):
        return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT"}
    parts = own.get("NCCL_DEBUG_SUBSYS", "")
    return {"NCCL_DEBUG_SUBSYS": f"{parts},INIT"} if parts and not parts.startswith("^") else {}

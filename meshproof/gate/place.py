"""Where a node stands in its job, from the variables of what started it."""

import contextlib
import itertools
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from meshproof.core import host_lists
from meshproof.core.errors import UsageError
from meshproof.core.rendezvous import host_port

_ONCE = "The gate runs once on each node, and starts a rank for each device itself"
_SRUN = "`srun --ntasks-per-node=1 meshproof gate`"
_FIRST_SPECIAL_STEP = 2**32 - 16  # such as the shell of salloc
# Also within the text of `sh -c`, but not where that shell has yet to work out the value.
_TORCHRUN_FLAG = re.compile(
    r"(?<!\S)--(nnodes|node[-_]rank|master[-_]addr|master[-_]port)[= ]([\w.:-]+)(?!\S)"
)


@dataclass(frozen=True)
class Place:
    variables: Mapping[str, str] = field(default_factory=dict)  # as `meshproof-node` reads them
    run: str = "gate"
    names: tuple[str, ...] = ()  # of all nodes by rank, where the scheduler tells them


def find(environment: Mapping[str, str], rank_is_given: bool) -> Place:
    """Raises UsageError where the gate was not started once on each node."""
    given = {name: value for name, value in environment.items() if value}
    _refuse_workers(given)
    is_master_pod = given.get("RANK") == "0" and "KUBERNETES_SERVICE_HOST" in given
    if is_master_pod and given.get("MASTER_ADDR") == "localhost":
        # Some operators tell node 0 so. It must still listen for the other pods.
        given["MASTER_ADDR"] = socket.gethostname()
    if "TORCHELASTIC_RUN_ID" in given:
        return Place(_of_a_torchrun_worker(given))
    if "SLURM_JOB_ID" not in given and "SLURM_NODEID" not in given:
        return Place(given)
    named = {"MESHPROOF_NODE_NAME": given.get("SLURMD_NODENAME", "")}
    if rank_is_given or "PET_NODE_RANK" in given:
        return Place(named | given)
    return _in_slurm(named | given)


def of_torchrun(command: Sequence[str]) -> dict[str, str]:
    """Its flags for a job of several nodes, as the variables that stand for them."""
    found: dict[str, str] = {}
    for flag, value in _TORCHRUN_FLAG.findall(" ".join(command)):
        found.setdefault(f"PET_{flag.upper().replace('-', '_')}", value)
    return {} if found.get("PET_NNODES", "1") in ("1", "1:1") else found


def _refuse_workers(given: Mapping[str, str]) -> None:
    if (workers := _number(given, "LOCAL_WORLD_SIZE")) > 1:
        raise UsageError(
            f"this is one of {workers} workers of its node (LOCAL_WORLD_SIZE). {_ONCE}: put it "
            "in front, as in `meshproof gate -- torchrun ...`."
        )


def _of_a_torchrun_worker(given: Mapping[str, str]) -> dict[str, str]:
    """torchrun has settled what its own PET_ variables left open, and may hold the job's port."""
    own = {name: value for name, value in given.items() if not name.startswith("PET_")}
    port = _number(own, "MASTER_PORT")
    if own.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        own["MASTER_PORT"] = str(host_port(port))
    return own


def _in_slurm(given: Mapping[str, str]) -> Place:
    job = _number(given, "SLURM_JOB_ID")
    nodes = _number(given, "SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")
    tasks = _number(given, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    if not _is_a_task(given):
        if nodes > 1 or "SLURM_NODEID" not in given:
            raise UsageError(f"this is a Slurm job, but srun did not start the gate. Use {_SRUN}.")
    elif tasks > max(nodes, 1):
        raise UsageError(
            f"srun started {tasks} tasks, which is more than one a node. {_ONCE}: give it a step "
            f"of its own, as in {_SRUN}, before the step that trains."
        )
    if nodes <= 1:  # a batch script's MASTER_ADDR and WORLD_SIZE are then meant for its ranks
        alone = {} if "RANK" in given else {"PET_NNODES": "1"}
        return Place(alone | dict(given), f"gate-{job}")
    names = _host_names(given, nodes)
    # A batch script may export RANK and WORLD_SIZE for its ranks. These two take precedence.
    own = {"PET_NNODES": str(nodes), "PET_NODE_RANK": given["SLURM_NODEID"]}
    defaults = {"MASTER_PORT": str(host_port(job))}  # other jobs may share node 0
    return Place({**defaults, **given, **own}, f"gate-{job}", names)


def _is_a_task(given: Mapping[str, str]) -> bool:
    if "SLURM_STEP_ID" in given:
        return "SLURM_NODEID" in given and _number(given, "SLURM_STEP_ID") < _FIRST_SPECIAL_STEP
    return "SLURM_NODEID" in given and given.get("ENVIRONMENT") != "BATCH"


def _host_names(given: Mapping[str, str], nodes: int) -> tuple[str, ...]:
    for name in ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"):
        names = tuple(itertools.islice(host_lists.names(given.get(name, "")), nodes + 1))
        if len(names) == nodes:
            return names
    return ()


def address_of(node: str) -> str:
    """Slurm's name for a node need not be a host name."""
    with contextlib.suppress(OSError, ValueError):
        socket.getaddrinfo(node, None)
        return node
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        ask = ["scontrol", "show", "node", node]
        shown = subprocess.run(ask, capture_output=True, text=True, timeout=10).stdout
        if found := re.search(r"\bNodeAddr=(\S+)", shown):
            return found[1]
    return node


def _number(given: Mapping[str, str], *names: str) -> int:
    """Of the first of these variables that is set, or 0."""
    name = next((name for name in names if name in given), None)
    if name and not re.fullmatch(r"[0-9]{1,18}", given[name]):
        raise UsageError(f"{name} is '{given[name]}', which is not a whole number.")
    return int(given[name]) if name else 0

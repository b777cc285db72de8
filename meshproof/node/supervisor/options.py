"""`meshproof-node`'s flags, and the variables that stand in for them."""

import argparse
import math
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from meshproof import __version__
from meshproof.core import expectations


@dataclass(frozen=True)
class Options:
    run: str
    name: str
    address: str
    port: int
    nodes: int
    node_rank: int
    ranks_per_node: int | None
    device: str
    backend: str
    profile: str
    keyword: str
    marks: str
    checks: list[str]
    shipped: str
    shared_dir: str
    seed: int
    repeat: int | None
    duration: float | None
    max_bytes: int | None
    expect: list[str]
    case_timeout: float
    start_timeout: float
    silence_timeout: float
    max_restarts: int
    fail_fast: bool
    image: str
    selftest: bool
    allow_cpu: bool
    shared_machine: bool
    slot: int | None
    lifeline: bool
    listen_fd: int | None
    mode: str
    unknown: list[str]


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> Options:
    """Flags that this version lacks are kept, to be refused in a record that the runner reads."""
    parser = _parser(environment)
    given, unknown = parser.parse_known_args(arguments)
    if given.nodes is None and given.address:
        parser.error("an address of node 0 is given, so --nodes must say how many nodes there are")
    given.nodes = given.nodes or 1
    if given.node_rank is None and given.nodes > 1 and given.mode == "run":
        parser.error("with several nodes, each needs its own --node-rank")
    given.node_rank = given.node_rank or 0
    if given.node_rank >= given.nodes:
        parser.error(f"--node-rank must be below --nodes, which is {given.nodes}")
    if given.nodes > 1 and not given.address and given.mode == "run":
        parser.error("with several nodes, --address must name node 0")
    if not re.fullmatch(r"[\w.-]{1,63}", given.run, re.ASCII):
        parser.error("--run takes up to 63 letters, digits, dots and hyphens")
    return Options(**vars(given), unknown=unknown)


def _parser(environment: Mapping[str, str]) -> argparse.ArgumentParser:
    def variable(*names: str, default: str | None = None) -> str | None:
        return next((environment[name] for name in names if environment.get(name)), default)

    parser = argparse.ArgumentParser(
        prog="meshproof-node",
        description="Run one node's part of the suite and print its records. Start it once on "
        "each node, save the output, and give that to `meshproof report`.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    add = parser.add_argument_group("where this node stands").add_argument
    add(
        "--nodes", type=_whole(1), default=_node_count(environment), help="[PET_NNODES, WORLD_SIZE]"
    )
    add(
        "--node-rank",
        type=_whole(0),
        default=variable("PET_NODE_RANK", "JOB_COMPLETION_INDEX", "RANK"),
        help="[PET_NODE_RANK, JOB_COMPLETION_INDEX, RANK]",
    )
    add(
        "--address",
        default=variable("PET_MASTER_ADDR", "MASTER_ADDR", default=""),
        help="of node 0 [PET_MASTER_ADDR, MASTER_ADDR]",
    )
    add(
        "--port",
        type=_whole(1, 65535),
        default=variable("PET_MASTER_PORT", "MASTER_PORT", default="29500"),
        help="where node 0 listens [PET_MASTER_PORT, MASTER_PORT]",
    )
    add(
        "--name",
        default=variable("MESHPROOF_NODE_NAME", default=socket.gethostname()),
        help="of this node in the reports [MESHPROOF_NODE_NAME]",
    )
    add("--run", default="meshproof", help="the run's name, the same on every node")
    add("--image", default="", help="the image's name, for the reports")

    add = parser.add_argument_group("as in `meshproof run`").add_argument
    per_node = variable("PET_NPROC_PER_NODE") or ""
    add("--ranks-per-node", type=_whole(1), default=per_node if per_node.isdecimal() else None)
    add("--device", type=str.lower, default="auto")
    add("--backend", type=str.lower, default="")
    add("--profile", type=str.lower, choices=["smoke", "standard", "burn-in"], default="standard")
    add("-k", "--keyword", default="")
    add("-m", "--marks", default="")
    add("--checks", action="append", default=[])
    add("--shared-dir", default="")
    add("--seed", type=_whole(0), default=0)
    add("--repeat", type=_whole(1))
    add("--duration", type=_seconds)
    add("--max-bytes", type=_whole(1024))
    add("--expect", type=_expectation, action="append", default=[])
    add("--case-timeout", type=_seconds, default=300.0)
    add("--start-timeout", type=_seconds, default=600.0)
    add("--silence-timeout", type=_seconds, default=20.0)
    add("--max-restarts", type=_whole(0), default=3)
    add("--fail-fast", action="store_true")

    add = parser.add_argument_group("for launchers").add_argument
    add("--selftest", action="store_true", help="plant faults, for `meshproof selftest`")
    add("--shipped", default="", help="an archive, within which --checks then names paths")
    add("--allow-cpu", action="store_true", help="let `auto` take the CPU, or share one GPU")
    add("--shared-machine", action="store_true", help="all nodes share this machine's devices")
    add("--slot", type=_whole(0), help="this node's share of them, by default its node rank")
    add("--lifeline", action="store_true", help="stop when standard input closes")
    add("--listen-fd", type=int, help="node 0's socket, already listening")
    add(
        "--mode",
        choices=["run", "list", "devices"],
        default="run",
        help="or only print the case ids, or the choice of devices",
    )
    return parser


def _node_count(environment: Mapping[str, str]) -> str | None:
    if nodes := environment.get("PET_NNODES"):
        least, _, most = nodes.partition(":")
        return least if most in ("", least) else nodes
    # Kubeflow's WORLD_SIZE is the nodes times their ranks, with `auto` counted as 1.
    size, per_node = environment.get("WORLD_SIZE", ""), environment.get("PET_NPROC_PER_NODE", "")
    if size.isdecimal() and per_node.isdecimal() and int(per_node):
        return str(int(size) // int(per_node))
    return size or None


def _whole(least: int, most: int = 2**62) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"'{text}' is no whole number from {least} up")
        return int(text)

    return read


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is no number of seconds above 0")


def _expectation(text: str) -> str:
    try:
        return str(expectations.parse(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None

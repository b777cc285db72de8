"""`meshproof-node`'s flags, and the variables that stand in for them."""

import argparse
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from meshproof import __version__
from meshproof.core import parsers
from meshproof.core.options import (
    NODE_OPTIONS,
    CaseOptions,
    DeviceOptions,
    LimitOptions,
    Option,
    flag_of,
)
from meshproof.core.rendezvous import USUAL_PORT


@dataclass(frozen=True, kw_only=True)
class Options(DeviceOptions, CaseOptions, LimitOptions):
    run: str
    name: str
    address: str
    port: int
    nodes: int
    node_rank: int
    image: str
    shipped: str = ""
    allow_cpu: bool = False
    shared_machine: bool = False
    slot: int | None = None
    lifeline: bool = False
    listen_fd: int | None = None
    mode: str = "run"
    unknown: list[str] = field(default_factory=list)
    timeout: float | None = None  # for the whole run, where no runner limits it


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> Options:
    """Flags that this version lacks are kept, to be refused in a record that the runner reads."""
    parser = _parser(environment)
    given, unknown = parser.parse_known_args(arguments)
    return settle(parser, given, unknown=unknown)


def settle(parser: argparse.ArgumentParser, given: argparse.Namespace, **more: Any) -> Options:
    """Refuses, through the parser, a node that cannot know its place."""
    runs = getattr(given, "mode", "run") == "run"
    if given.nodes is None and given.address:
        parser.error("an address of node 0 is given, so --nodes must say how many nodes there are")
    given.nodes = given.nodes or 1
    if given.node_rank is None and given.nodes > 1 and runs:
        parser.error("with several nodes, each needs its own --node-rank")
    given.node_rank = given.node_rank or 0
    if given.node_rank >= given.nodes:
        parser.error(f"--node-rank must be below --nodes, which is {given.nodes}")
    if given.nodes > 1 and not given.address and runs:
        parser.error("with several nodes, --address must name node 0")
    if not re.fullmatch(r"[\w.-]{1,63}", given.run, re.ASCII):
        parser.error("--run takes up to 63 letters, digits, dots and hyphens")
    for name in (name for name, each in NODE_OPTIONS.items() if each.repeats):
        setattr(given, name, tuple(getattr(given, name)))
    return Options(**vars(given), **more)


def _parser(environment: Mapping[str, str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="meshproof-node",
        description="Run one node's part of the suite and print its records. Start it once on "
        "each node, save the output, and give that to `meshproof report`.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    add_flags(parser, environment, NODE_OPTIONS)
    add = parser.add_argument_group("for launchers").add_argument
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


def add_flags(
    parser: argparse.ArgumentParser,
    environment: Mapping[str, str],
    options: Mapping[str, Option],
    run: str = "meshproof",
) -> None:
    """Those that say where this node stands, and one for each of `options`."""

    def variable(*names: str, default: str | None = None) -> str | None:
        return next((environment[name] for name in names if environment.get(name)), default)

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
        default=variable("PET_MASTER_PORT", "MASTER_PORT", default=str(USUAL_PORT)),
        help="where node 0 listens [PET_MASTER_PORT, MASTER_PORT]",
    )
    add(
        "--name",
        default=variable("MESHPROOF_NODE_NAME", default=socket.gethostname()),
        help="of this node in the reports [MESHPROOF_NODE_NAME]",
    )
    add("--run", default=run, help="the run's name, the same on every node")
    add("--image", default="", help="the image's name, for the reports")

    add = parser.add_argument_group("as in `meshproof run`").add_argument
    for name, option in options.items():
        flags = filter(None, [option.short, flag_of(name)])
        how: dict[str, Any] = {"type": typed(option.parse), "metavar": option.metavar}
        if option.is_switch:
            how = {"action": "store_true"}
        elif option.repeats:
            how |= {"action": "append", "default": []}
        else:
            how |= {"default": option.default}
        add(*flags, help=option.full_help.replace("%", "%%"), **how)
    if (per_node := variable("PET_NPROC_PER_NODE") or "").isdecimal():
        parser.set_defaults(ranks_per_node=per_node)


def _node_count(environment: Mapping[str, str]) -> str | None:
    if nodes := environment.get("PET_NNODES"):
        least, _, most = nodes.partition(":")
        return least if most in ("", least) else nodes
    # Kubeflow's WORLD_SIZE is the nodes times their ranks, with `auto` counted as 1.
    size, per_node = environment.get("WORLD_SIZE", ""), environment.get("PET_NPROC_PER_NODE", "")
    if size.isdecimal() and per_node.isdecimal() and int(per_node):
        return str(int(size) // int(per_node))
    return size or None


def _whole(least: int, most: int = 2**62) -> Callable[[str], Any]:
    return typed(parsers.integer(least, most))


def typed(parse_value: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse would hide the words of a ValueError."""

    def read(text: str) -> Any:
        try:
            return parse_value(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"'{text}': {error}") from None

    return read

"""The gate's command line. It uses argparse, since an image has none of the runner's libraries."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from meshproof.core import parsers
from meshproof.core.errors import UsageError
from meshproof.core.options import NODE_OPTIONS, Option
from meshproof.gate import place
from meshproof.node.supervisor.options import Options, add_flags, settle

_DESCRIPTION = """\
Check a job's nodes before it trains. Start it once on each node. Only on a pass does it replace
itself with COMMAND. It finds its peers from the variables of Slurm, a PyTorchJob, an Indexed Job
or torchrun.

Exit codes: 0 pass, 1 fail, 2 wrong usage, 3 incomplete, 4 this node is at fault."""
_EXAMPLES = """\
Examples

on Slurm:  srun --ntasks-per-node=1 meshproof gate -- torchrun ... train.py
by hand:  meshproof gate --address gpu-01 --nodes 2 --node-rank 0 --timeout 5m"""

_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_DEFAULTS = {"profile": "gate", "case_timeout": 120.0, "start_timeout": None, "max_restarts": 0}
_OPTIONS = {
    **{
        name: replace(each, default=_DEFAULTS.get(name, each.default))
        for name, each in NODE_OPTIONS.items()
        if each.is_flag
    },
    "timeout": Option(parsers.seconds, "S", "For all of it, with the wait for the nodes.", 600.0),
    "out": Option(
        parsers.matching(r".*\S.*", "a folder"), "DIR", "For node 0's reports.", "results"
    ),
}


@dataclass(frozen=True)
class GateOptions:
    node: Options
    out: Path
    command: tuple[str, ...]
    names: tuple[str, ...]  # of all nodes by rank, where the scheduler tells them


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> GateOptions:
    """Raises UsageError."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    flags, command = arguments[:end], tuple(arguments[end + 1 :])
    typed, unknown = _parser(place.Place()).parse_known_args(flags)
    if unknown:
        flag = unknown[0].partition("=")[0]  # its value may be a secret
        raise UsageError(
            f"the gate does not take {flag}. See its --help, and put -- before a command."
        )
    if end < len(arguments) and not command:
        raise UsageError("no command follows --. Give one, or leave the -- out.")
    found = place.find(environment, rank_is_given=typed.node_rank is not None)
    if not found.names:  # or a node would check only itself, and then train with the others
        found = replace(found, variables={**found.variables, **place.of_torchrun(command)})
    least, _, most = found.variables.get("PET_NNODES", "").partition(":")
    if most not in ("", least) and not typed.nodes:
        raise UsageError(
            f"the job is elastic, with {least} to {most} nodes (PET_NNODES). The gate needs a "
            "fixed --nodes, and a --node-rank for each."
        )
    parser = _parser(found)
    given = parser.parse_args(flags)
    has_peers = any(environment.get(size, "") not in ("", "1") for size in _MPI_SIZES)
    if given.nodes is None and (given.node_rank is not None or has_peers):  # or it passes alone
        raise UsageError(
            "this node has a rank in a job, and nothing says how many nodes that has. Add --nodes, "
            "or set PET_NNODES."
        )
    if given.duration and given.duration >= given.timeout:
        raise UsageError(f"--duration does not fit into the --timeout of {given.timeout:g} s.")
    if found.names and not given.address:
        given.address = place.address_of(found.names[0])
    given.start_timeout = given.start_timeout or given.timeout
    out = Path(vars(given).pop("out"))
    return GateOptions(settle(parser, given), out, command, found.names)


def _parser(found: place.Place) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="meshproof gate",
        usage="%(prog)s [OPTIONS] [-- COMMAND]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_flags(parser, found.variables, _OPTIONS, found.run)
    return parser

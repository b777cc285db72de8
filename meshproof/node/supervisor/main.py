"""`meshproof-node`, and its modes that only answer a launcher's question."""

import asyncio
import json
import os
import sys

from meshproof.core.errors import USAGE_EXIT, UsageError
from meshproof.node import boot
from meshproof.node.supervisor import checks_archive, layout
from meshproof.node.supervisor.accelerators import Unusable
from meshproof.node.supervisor.environment import rank_environment
from meshproof.node.supervisor.node import Node
from meshproof.node.supervisor.options import Options, parse


def main() -> None:
    options = checks_archive.located(parse(sys.argv[1:], os.environ))
    if options.mode == "run":
        sys.exit(asyncio.run(Node(options, sys.stdout.buffer).run()))
    try:
        if options.shipped:
            checks_archive.unpack(options.shipped)
        if options.mode == "devices":
            print(json.dumps(_settled(options)))
            return
    except UsageError as error:
        print(error, file=sys.stderr)
        sys.exit(USAGE_EXIT)
    # A list is of the world that is asked for, whatever this machine has.
    asked = layout.Layout(options.device, options.ranks_per_node or layout.CPU_RANKS)
    environment = rank_environment(os.environ, layout.rank_config(options, asked), None)
    os.execve(sys.executable, boot.command("meshproof.node.rank.listing"), environment)


def _settled(options: Options) -> dict[str, object]:
    """The settings that every local node is to be given. Each finds out the rest by itself."""
    try:
        chosen = asyncio.run(layout.find(options))
    except Unusable:
        return {}  # the nodes must record it
    device = options.device if chosen.shares_device else chosen.device
    return {"device": device, "ranks_per_node": chosen.ranks_per_node}

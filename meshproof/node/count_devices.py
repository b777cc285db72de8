"""Tells a supervisor what accelerators there are, from a process that it can give up on."""

import json
import os

import torch

from meshproof.core.serialization import to_data
from meshproof.health import presence
from meshproof.node.supervisor.accelerators import Accelerators
from meshproof.testing import devices


def main() -> None:
    print(flush=True)  # from here on, it is the driver that takes the time
    kind, count = devices.accelerators()
    present = presence.amd() if torch.version.hip else presence.nvidia()
    found = Accelerators(
        kind, count, present, torch_can=bool(torch.version.hip or torch.version.cuda)
    )
    print(json.dumps(to_data(found)), flush=True)
    os._exit(0)  # unloading torch takes a while

"""Finds the GPU, in a process of its own, so that the driver holds none of it."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass

from tests.gpu.errors import CannotRun

STANDIN = "standin"

_SECONDS = 120
_SURVEY = """
import json, os, torch
found = torch.accelerator.current_accelerator(check_available=True)
facts = {"kind": found.type if found else "", "torch": torch.__version__}
if facts["kind"] in ("cuda", "standin"):
    torch.ones(1, device=found.type).item()
    facts["name"] = torch.get_device_module(found).get_device_properties(0).name
print(json.dumps(facts), flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class Device:
    kind: str
    torch: str
    name: str = ""

    @property
    def is_standin(self):
        return self.kind == STANDIN


def find():
    for package in ("torch", "pytest"):
        if not importlib.util.find_spec(package):
            raise CannotRun(
                f"No GPU was tested, since {sys.executable} has no {package}. "
                "Name a Python that has it, in PYTHON."
            )
    try:
        ran = subprocess.run(
            [sys.executable, "-c", _SURVEY],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise CannotRun(f"Found no GPU within {_SECONDS} s. Is the driver hung?") from None
    said = _without_frames(ran.stderr)
    said = said and f"\ntorch said:\n{said}"
    if ran.returncode:
        raise CannotRun(f"Found no GPU that torch can use, so nothing was tested.{said}")
    device = Device(**json.loads(ran.stdout.splitlines()[-1]))
    if not device.name:
        sees = f"only {device.kind}, for which no hang can be staged" if device.kind else "none"
        raise CannotRun(
            f"Found no GPU, so nothing was tested: torch {device.torch} sees {sees}.{said}"
        )
    return device


def _without_frames(errors):
    lines = errors.splitlines()
    return "\n".join(f"  {line}" for line in lines if line and not line.startswith((" ", "Trace")))


def only_the_first(device, environment=os.environ):
    """The variables that hide every other device."""
    if device.is_standin:
        return {"STANDIN_DEVICES": "1"}
    # ROCm reads either, and its own first.
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environment else "CUDA_VISIBLE_DEVICES"
    return {name: environment.get(name, "0").partition(",")[0]}

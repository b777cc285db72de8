"""Which accelerators a node has, and whether they work. The supervisor does not load torch."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from meshproof.core.errors import UsageError
from meshproof.core.serialization import from_data
from meshproof.core.text import counted, describe_exit
from meshproof.health.presence import Presence
from meshproof.node import boot

# torch only warns of a driver that does not start, and then counts no device.
_COMPLAINT = re.compile(
    r"(?:CUDA|HIP|XPU) initialization: (.+?)(?: \(Triggered internally.*)?$", re.M
)
_HIDING = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_SECONDS_FOR_A_DRIVER = 120  # eight GPUs that are not kept initialized take a good part of it
_OLDER_CUDA = ". Or use a torch for an older CUDA, such as the base image tagged cuda12.6"


class Unusable(Exception):
    """The node has accelerators, and they do not work. The text has the driver's words."""


@dataclass(frozen=True)
class Accelerators:
    accelerator: str = ""
    count: int = 0  # that torch can use
    present: Presence = field(default_factory=Presence)
    torch_can: bool = False  # torch was built for the GPUs that are present
    complaint: str = ""  # torch's


async def find(seconds: float) -> Accelerators:
    """Raises UsageError, or Unusable."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *boot.command("meshproof.node.count_devices"),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        env={**os.environ, "PYTHONWARNINGS": "default"},
    )
    assert process.stdout
    clock = asyncio.get_running_loop().time
    deadline, left = clock() + seconds, 0.0
    try:
        await asyncio.wait_for(process.stdout.readline(), seconds)  # torch is loaded
        left = deadline - clock()
        output, errors = await asyncio.wait_for(process.communicate(), left)
    except asyncio.TimeoutError:
        if left > max(seconds / 2, _SECONDS_FOR_A_DRIVER):
            raise Unusable(f"the driver had not listed them after {left:.0f} s") from None
        raise UsageError(
            f"torch had not counted the devices after {seconds:g} s. "
            "Is the driver hung? Otherwise raise --start-timeout."
        ) from None
    finally:
        if process.returncode is None:
            process.kill()
            with contextlib.suppress(asyncio.TimeoutError):  # a hung driver may never let it go
                await asyncio.wait_for(process.wait(), 1)
    said = errors.decode(errors="replace")
    if process.returncode:
        last = said.strip().rpartition("\n")[2] or f"it {describe_exit(process.returncode)}"
        raise UsageError(f"torch could not count the devices: {last}")
    complaint = _COMPLAINT.search(said)
    found = from_data(Accelerators, json.loads(output.splitlines()[-1]))
    return replace(found, complaint=complaint[1] if complaint else "")


def require_working(found: Accelerators, environment: Mapping[str, str]) -> None:
    """GPUs that are there and cannot be used must never make for a run on the CPU."""
    hiding = {name: environment[name] for name in _HIDING if name in environment}
    present = found.present
    if not found.count and {"", "-1"} & set(hiding.values()):
        return
    if found.complaint and not found.count:
        hint = _OLDER_CUDA if "too old" in found.complaint else ""
        raise Unusable(found.complaint.rstrip(".") + hint)
    if present.dead and not hiding:
        raise Unusable(present.complaint)
    if found.count or not present.gpus:
        return
    gpus = counted(present.gpus, "GPU")
    if not found.torch_can:
        raise UsageError(
            f"this machine has {gpus}, but its torch is not built for them. Install one that is, "
            "or test the CPU with --device cpu."
        )
    if hiding and not present.complaint:
        raise UsageError(f"{min(hiding)} names none of this machine's {gpus}. Mend or unset it.")
    raise Unusable(f"torch finds none of the {gpus}: {present.complaint or 'check its driver'}")

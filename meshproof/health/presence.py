"""Whether a machine has GPUs, whatever torch makes of them."""

import contextlib
from dataclasses import dataclass

from meshproof import health
from meshproof.health import nvml

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


@dataclass(frozen=True)
class Presence:
    gpus: int = 0
    complaint: str = ""  # the driver's own
    dead: bool = False  # one of them is, though the others may work


def nvidia() -> Presence:
    files = len(list(health.ROOT.glob("dev/nvidia[0-9]*")))
    try:
        return Presence(max(files, nvml.count()))
    except nvml.Unavailable as error:
        if not error.installed:
            return Presence(files)
        # Any container sees the machine's PCI bus, but only one with GPUs has the driver's library.
        return Presence(files or _on_the_bus() or int(error.dead), str(error), error.dead)


def amd() -> Presence:
    return Presence(int((health.ROOT / "dev/kfd").exists()))


def _on_the_bus() -> int:
    found = 0
    for device in health.ROOT.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            found += vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS)
    return found

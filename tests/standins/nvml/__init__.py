"""A stand-in for NVIDIA's management library, which the real `nvidia-ml-py` loads."""

import importlib.metadata
import os
import shlex
import subprocess
from pathlib import Path

NOT_SUPPORTED, LOST = "error 3", "error 15"
ALL_LINKS = (1 << 18) - 1

# Four H100s on an NVSwitch board, at their power cap.
HEALTHY = {
    **{"count": 4, "handle": 1, "first_serial": 1650, "events": 1, "mig": 0, "slowdowns": 0x4},
    **{"pcie_width": 16, "pcie_most_width": 16, "pcie_generation": 5, "pcie_most_generation": 5},
    **{"nvlink_count": 18, "nvlinks_up": ALL_LINKS, "nvswitch": 1, "fabric_state": 3},
    # Counters that moved before the run, as they do on any GPU that has been in use.
    **{"ecc_corrected": 5, "pcie_replays": 900, "nvlink_replays": 3, "thermal_ns": 7000},
    **dict.fromkeys(("ecc_uncorrected", "sram_corrected", "sram_uncorrected"), 0),
    **dict.fromkeys(("rows_uncorrected", "remap_pending", "remap_failed", "recovery_action"), 0),
    **dict.fromkeys(("hardware_thermal_ns", "power_brake_ns"), 0),
    **dict.fromkeys(("nvlink_recoveries", "nvlink_crc_errors"), 0),
    **dict.fromkeys(("fabric_status", "clique", "cluster"), 0),
    **dict.fromkeys(("degraded_bandwidth", "unhealthy_route", "too_few_links", "no_partition"), 0),
}


def compile_into(folder):
    (header,) = (f for f in importlib.metadata.files("nvidia-nvml-dev") if f.name == "nvml.h")
    library = folder / "libnvidia-ml.so.1"
    compiler = shlex.split(os.environ.get("CC") or "gcc")
    flags = ("-shared", "-fPIC", "-Werror=missing-prototypes", f"-Wl,-soname,{library.name}")
    source = Path(__file__).with_name("nvml.c")
    include = ("-isystem", Path(header.locate()).parent)
    subprocess.run([*compiler, *flags, *include, source, "-o", library], check=True)
    return library


class Driver:
    """What the stand-in answers. A change takes effect at once, in every process."""

    def __init__(self, file, library=None):
        self.file, self.library = Path(file), library

    def set(self, gpu="*", **values):
        with self.file.open("a") as file:
            file.write("".join(f"{gpu} {key} {value}\n" for key, value in values.items()))

    def environment(self):
        return {"STANDIN_NVML": str(self.file), "LD_LIBRARY_PATH": str(self.library.parent)}

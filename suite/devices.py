"""All that depends on the kind of device. CUDA, ROCm, XPU and the CPU share everything else."""

import importlib.util
import json
import os
import platform
import re
import shutil
from pathlib import Path

import torch
import torch.distributed as dist

_DRIVER_FILES = ("/sys/module/nvidia/version", "/proc/driver/nvidia/version")
_ROCM_DRIVER_FILES = ("/sys/module/amdgpu/version",)


def accelerators() -> tuple[str, int]:
    """The kind and number of accelerators here. Apple's has no collectives, so it is none."""
    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None or found.type == "mps":
        return "", 0
    return found.type, torch.accelerator.device_count()


def bind(kind: str, index: int) -> torch.device:
    if kind == "cpu":
        return torch.device("cpu")
    # Ranks outnumber devices only under gloo, which lets them share.
    device = torch.device(kind, index % torch.accelerator.device_count())
    torch.accelerator.set_device_index(device)
    return device


def use_full_precision() -> None:
    """TF32 keeps 10 bits of a float32's 23, which would make a healthy GPU look wrong."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that its hang or its error lands in the case that queued it."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def shares_through_gloo(device: torch.device, backend: str) -> bool:
    """gloo's send, receive and DTensor all-gather take a device's memory for the host's."""
    return device.type != "cpu" and (backend == "gloo" or f"{device.type}:gloo" in backend)


def can_pin_memory(device: torch.device) -> bool:
    return device.type != "cpu"


def gives_shards_own_random_numbers(device: torch.device) -> bool:
    """DTensor offsets the generator for each shard, which the CPU's generator cannot do."""
    return hasattr(torch.get_device_module(device), "set_rng_state")


def missing_for_inductor(device: torch.device) -> str:
    """What inductor needs here and lacks. Runtime images come without compilers."""
    if device.type == "cpu":
        names = [os.environ.get("CXX") or ("clang++" if platform.system() == "Darwin" else "g++")]
    elif importlib.util.find_spec("triton"):
        names = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    else:
        return "triton"
    return "" if any(map(shutil.which, names)) else f"a compiler ({' or '.join(names)})"


def default_backend(device: torch.device) -> str:
    return dist.get_default_backend_for_device(device)


def with_cpu_backend(device: torch.device, backend: str) -> str:
    """Checkpoints and offloading send CPU tensors, which NCCL and its like cannot carry."""
    if device.type == "cpu" or backend == "gloo" or ":" in backend:
        return backend
    return f"cpu:gloo,{device.type}:{backend}"


def facts(device: torch.device, backend: str) -> dict[str, str]:
    """What this rank really loaded."""
    found = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "backend": backend,
        "backend_version": _backend_version(backend),
        "matmul_precision": torch.get_float32_matmul_precision(),
    }
    if device.type == "cpu":
        return {**found, "device_name": platform.machine(), "driver": "none"}
    properties = torch.get_device_module(device).get_device_properties(device)
    runtime = torch.version.hip or torch.version.cuda or getattr(torch.version, device.type, None)
    return {
        **found,
        "device_name": str(properties.name),
        "device_uuid": str(getattr(properties, "uuid", "unknown")),
        "runtime": str(runtime or "unknown"),
        "driver": str(getattr(properties, "driver_version", "") or _kernel_driver()),
    }


def _backend_version(backend: str) -> str:
    if "nccl" in backend:
        return ".".join(map(str, torch.cuda.nccl.version()))
    return f"as in torch {torch.__version__}"


def _kernel_driver() -> str:
    for path in map(Path, _ROCM_DRIVER_FILES if torch.version.hip else _DRIVER_FILES):
        try:
            if version := re.search(r"\d+(\.\d+)+", path.read_text()):
                return version[0]
        except OSError:
            continue
    return "unknown"


def main() -> None:
    """Tell a supervisor, which does not load torch, what accelerators there are."""
    print(json.dumps(accelerators()))

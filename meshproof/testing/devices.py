"""All that depends on the kind of device. CUDA, ROCm, XPU and the CPU share everything else."""

import contextlib
import functools
import gc
import importlib.util
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
    # Ranks outnumber devices only where they are meant to share.
    device = torch.device(kind, index % torch.accelerator.device_count())
    torch.accelerator.set_device_index(device)
    torch.ones(1, device=device).item()  # a device can be listed, and yet run nothing
    return device


def may_be_nvidia(device: torch.device) -> bool:
    return device.type not in ("cpu", "xpu") and not torch.version.hip


def uuid(device: torch.device) -> str:
    properties = torch.get_device_module(device).get_device_properties(device)
    return str(getattr(properties, "uuid", "unknown"))


def use_full_precision() -> None:
    """TF32 keeps 10 bits of a float32's 23, which would make a healthy GPU look wrong."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def use_tf32() -> None:
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True


def shortens_float32() -> bool:
    """Whether products may now drop bits of their inputs, as TF32 does."""
    backends: Any = torch.backends
    kinds = [backends.cuda.matmul, backends.mkldnn.matmul]
    kinds += [backends.cudnn.conv] * torch.cuda.is_initialized()
    return any(each.fp32_precision in ("tf32", "bf16") for each in kinds)


def seed(device: str, number: int) -> None:
    """`torch.manual_seed` takes a millisecond for each kind of accelerator that is not there."""
    (torch.default_generator.manual_seed if device == "cpu" else torch.manual_seed)(number)


def computes_in(device: torch.device, dtype: torch.dtype) -> bool:
    if dtype is torch.float8_e4m3fn and device.type != "cpu":
        nvidia = device.type == "cuda" and not torch.version.hip
        return nvidia and torch.cuda.get_device_capability(device) >= (8, 9)
    if dtype is torch.float64 and device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    if dtype is torch.bfloat16 and device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return True


def training_dtype(device: torch.device) -> torch.dtype:
    """What the device's fastest units take in ordinary training."""
    return torch.float32 if device.type == "cpu" else half_dtype(device)


def half_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if computes_in(device, torch.bfloat16) else torch.float16


def host_has_bfloat16_kernels() -> bool:
    """Without them, a CPU's products in bfloat16 take ten to a hundred times as long."""
    return bool(re.search("avx512|bf16", cpu_features()))


def total_bytes(device: torch.device) -> int:
    return int(torch.get_device_module(device).get_device_properties(device).total_memory)


def free_bytes(device: torch.device) -> int:
    release(device)
    module = torch.get_device_module(device)
    # An integrated device's memory is the host's, which the ranks themselves need.
    properties = module.get_device_properties(device)
    integrated = any(
        getattr(properties, name, 0) for name in ("is_integrated", "is_integrated_gpu")
    )
    return int(module.mem_get_info(device)[0]) // (4 if integrated else 1)


def release(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.empty_cache()


def collect(device: torch.device) -> None:
    """Release the memory of finished models too, which their hooks keep in cycles."""
    if device.type != "cpu":
        gc.collect()
        release(device)


def timing_event(device: torch.device) -> Any:
    """One that notes when the work queued so far is done. None, if the device keeps no time."""
    if device.type not in ("cuda", "xpu"):
        return None
    event = torch.get_device_module(device).Event(enable_timing=True)
    event.record()
    return event


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that its hang or its error lands in the case that queued it."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def meet(group: dist.ProcessGroup | None, device: torch.device) -> None:
    """A barrier by the device's own back end. torch's would guess the device."""
    dist.all_reduce(torch.zeros(1, device=device), group=group)
    synchronize(device)


@contextlib.contextmanager
def raising_on_timeout() -> Iterator[None]:
    """For the groups made meanwhile. They get no watchdog, which would abort the process."""
    names = ("TORCH_NCCL_BLOCKING_WAIT", "TORCH_XCCL_BLOCKING_WAIT")
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update(dict.fromkeys(names, "1"))
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]
        os.environ.update(before)


def wait_for(work: dist.Work, device: torch.device, deadline: float) -> None:
    """NCCL's blocking wait sleeps between its looks, which would count as time on the wire."""
    while device.type != "cpu" and not work.is_completed() and time.monotonic() < deadline:
        pass
    work.wait()


def shares_through_gloo(device: torch.device, backend: str) -> bool:
    """gloo's send, receive and DTensor all-gather take a device's memory for the host's."""
    return device.type != "cpu" and (backend == "gloo" or f"{device.type}:gloo" in backend)


def can_pin_memory(device: torch.device) -> bool:
    return device.type != "cpu"


def gives_shards_own_random_numbers(device: torch.device) -> bool:
    """DTensor offsets the generator for each shard, which the CPU's generator cannot do."""
    return hasattr(torch.get_device_module(device), "set_rng_state")


def has_context_parallel(device: torch.device) -> bool:
    """Whether torch's ring attention knows this device's attention kernels."""
    return device.type != "xpu"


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


def backend_of(device: torch.device, backend: str) -> str:
    """Of a choice such as `cpu:gloo,cuda:nccl`, the one for this device."""
    found = re.search(rf"\b{device.type}:(\w+)", backend)
    return found[1] if found else backend


@functools.cache
def model(device: torch.device) -> str:
    if device.type != "cpu":
        return str(torch.get_device_module(device).get_device_properties(device).name)
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def uses_host_kernels(device: torch.device) -> bool:
    """Whether the CPU's threads and instruction set may change this device's bits."""
    return device.type not in ("cuda", "xpu")


def cpu_features() -> str:
    """Virtual machines give one name to many models."""
    with contextlib.suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        return " ".join(sorted(set(re.findall(r"\b(?:avx|amx|sse|fma|sve|asimd|bf16)\w*", text))))
    return ""


def kernel_choosers(device: torch.device) -> list[object]:
    """What libraries choose an accelerator's kernels by, beside its model."""
    properties = torch.get_device_module(device).get_device_properties(device)
    names = ("multi_processor_count", "gcnArchName", "gpu_eu_count", "driver_version")
    found: list[object] = [getattr(properties, name, None) for name in names]
    found += [_kernel_driver(), torch.version.cuda, torch.version.hip]
    if device.type == "cuda":
        found += [torch.backends.cudnn.version(), torch.backends.cuda.preferred_blas_library()]
        # cuBLAS has no call for its version in torch, and need not be the one that torch came with.
        with contextlib.suppress(OSError):
            loaded = re.findall(
                r"/\S*/lib(?:cu|roc|hip)blas\S*", Path("/proc/self/maps").read_text()
            )
            found += sorted((Path(file).name, Path(file).stat().st_size) for file in set(loaded))
    return found


def facts(device: torch.device, backend: str) -> dict[str, str]:
    """What this rank really loaded."""
    found = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "backend": backend,
        "backend_version": _backend_version(backend),
        "matmul_precision": torch.get_float32_matmul_precision(),
        "device_name": model(device),
    }
    if "nccl" in backend:
        found["nccl"] = found["backend_version"]
    if device.type == "cpu":
        return {**found, "driver": "none"}
    properties = torch.get_device_module(device).get_device_properties(device)
    runtime = torch.version.hip or torch.version.cuda or getattr(torch.version, device.type, None)
    return {
        **found,
        "device_uuid": uuid(device),
        "runtime": str(runtime or "unknown"),
        "driver": str(getattr(properties, "driver_version", "") or _kernel_driver()),
    }


def _backend_version(backend: str) -> str:
    if "nccl" in backend:
        # Not `torch.cuda.nccl.version`, which is the one that torch was built with.
        return ".".join(map(str, dist.ProcessGroupNCCL.get_runtime_nccl_version()))  # type: ignore[call-arg]
    return f"as in torch {torch.__version__}"


def _kernel_driver() -> str:
    for path in map(Path, _ROCM_DRIVER_FILES if torch.version.hip else _DRIVER_FILES):
        try:
            if version := re.search(r"\d+(\.\d+)+", path.read_text()):
                return version[0]
        except OSError:
            continue
    return "unknown"

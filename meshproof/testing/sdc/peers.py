"""What ranks must have in common for their results to be the same bit for bit."""

import functools
import hashlib
import os
import platform
import secrets
from pathlib import Path

import torch

from meshproof.testing import devices, torch_dispatch

# The variables with which libraries are told to choose other kernels.
_OF_ACCELERATORS = (
    *("CUBLAS", "CUDNN_", "TORCH_CUDNN_", "TORCH_BLAS_", "DISABLE_ADDMM_", "NVIDIA_TF32_"),
    *("CUDA_MPS_ACTIVE_THREAD", "PYTORCH_TUNABLEOP_", "TORCH_ROCM_", "MIOPEN_", "ROCBLAS_"),
    *("HIPBLASLT_", "ONEDNN_", "DNNL_", "PYTORCH_CUDA_ALLOC_", "PYTORCH_ALLOC_"),
)
_OF_CPUS = ("MKL_", "ONEDNN_", "DNNL_", "OPENBLAS_", "OMP_DYNAMIC", "TORCH_MKLDNN_")
_THIS_PROCESS = secrets.token_hex()


def likeness(device: torch.device) -> str:
    """Equal for peers."""
    on_host = devices.uses_host_kernels(device)
    prefixes = _OF_CPUS if on_host else _OF_ACCELERATORS
    parts: list[object] = [
        *(device.type, devices.model(device), platform.machine()),
        *(torch.__version__, torch.version.git_version, _source_of_the_work()),
        *sorted(item for item in os.environ.items() if item[0].startswith(prefixes)),
    ]
    if on_host:
        parts += [torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()]
        parts += [devices.cpu_features(), platform.libc_ver()]
    else:
        parts += devices.kernel_choosers(device)
        if os.environ.get("PYTORCH_TUNABLEOP_ENABLED") == "1":
            parts.append(_THIS_PROCESS)  # it has chosen its own kernels, by their time
    return repr(parts)


@functools.cache
def _source_of_the_work() -> str:
    """Digests of another release of meshproof are of other work."""
    names = ("digest", "inputs", "operations", "trace", "training", "vote", "work")
    files = [Path(__file__).with_name(f"{name}.py") for name in names]
    files += [Path(module.__file__ or "") for module in (devices, torch_dispatch)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

"""What NVIDIA's management library says of a device, where `nvidia-ml-py` is installed."""

import contextlib
import ctypes
import functools
import importlib
import struct
from collections.abc import Callable
from typing import Any

import torch

from suite.harness.rank.evidence import Evidence

_UNCORRECTED = "ecc_uncorrected"
_FABRIC_INFO = struct.Struct("16siII")  # nvmlGpuFabricInfo_t
_SLOWDOWNS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}


class Sensors:
    """Without the library, or on another vendor's device, it has nothing to say."""

    def __init__(self, library: Any = None, handle: Any = None) -> None:
        self._library, self._handle = library, handle
        self._last = self._health()
        self.facts = self._identity() | {f"{name}_before": v for name, v in self._last.items()}
        self.facts |= {f"{name}_after": value for name, value in self._last.items()}

    @classmethod
    @functools.cache
    def of(cls, device: torch.device) -> "Sensors":
        if device.type != "cuda" or torch.version.hip:
            return cls()
        try:
            library = importlib.import_module("pynvml")
        except ImportError:
            return cls()
        with contextlib.suppress(library.NVMLError):
            library.nvmlInit()
            # By UUID, since the library's numbers ignore CUDA_VISIBLE_DEVICES.
            uuid = torch.cuda.get_device_properties(device).uuid
            return cls(library, library.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
        return cls()

    def record_changes(self, evidence: Evidence) -> None:
        """After each case. Memory that could not be corrected fails it."""
        before, self._last = self._last, self._health()
        for name, value in self._last.items():
            if before.get(name, value) != value:
                evidence.facts[f"{name}_after"] = value
                if name == _UNCORRECTED and int(value) > int(before[name]):
                    message = f"uncorrected ECC errors rose from {before[name]} to {value}"
                    evidence.require(False, message, own=True)
                if name == "throttling" and value != "none":
                    evidence.facts["throttling_seen"] = value

    def _identity(self) -> dict[str, str]:
        return self._read(
            serial=lambda nvml, gpu: nvml.nvmlDeviceGetSerial(gpu),
            device_uuid=lambda nvml, gpu: nvml.nvmlDeviceGetUUID(gpu),
            pci_address=lambda nvml, gpu: nvml.nvmlDeviceGetPciInfo(gpu).busId,
            pcie_width=lambda nvml, gpu: nvml.nvmlDeviceGetCurrPcieLinkWidth(gpu),
            pcie_most_width=lambda nvml, gpu: nvml.nvmlDeviceGetMaxPcieLinkWidth(gpu),
            nvlink_domain=_nvlink_domain,
        )

    def _health(self) -> dict[str, str]:
        return self._read(
            ecc_corrected=lambda nvml, gpu: nvml.nvmlDeviceGetTotalEccErrors(
                gpu, nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC
            ),
            ecc_uncorrected=lambda nvml, gpu: nvml.nvmlDeviceGetTotalEccErrors(
                gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
            ),
            throttling=lambda nvml, gpu: _slowdowns(
                nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
            ),
        )

    def _read(self, **queries: Callable[[Any, Any], object]) -> dict[str, str]:
        """Consumer cards lack a serial and ECC, and an older library some queries."""
        found = {}
        for name, query in queries.items() if self._library else ():
            with contextlib.suppress(self._library.NVMLError, AttributeError):
                value = query(self._library, self._handle)
                found[name] = value.decode() if isinstance(value, bytes) else str(value)
        return {name: text for name, text in found.items() if text}


def _nvlink_domain(nvml: Any, gpu: Any) -> str:
    """Only where NVLink spans nodes."""
    # Not the library's own structure, whose older releases take the UUID for 80 bytes of text.
    info = ctypes.create_string_buffer(_FABRIC_INFO.size)
    nvml.nvmlDeviceGetGpuFabricInfo(gpu, info)
    cluster, _status, clique, _state = _FABRIC_INFO.unpack(info.raw)
    return f"{cluster.hex()}.{clique}" if any(cluster) else ""


def _slowdowns(reasons: int) -> str:
    return ", ".join(name for bit, name in _SLOWDOWNS.items() if reasons & bit) or "none"

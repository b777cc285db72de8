"""Reads a GPU through NVIDIA's management library, where `nvidia-ml-py` is installed."""

import contextlib
import ctypes
import importlib
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from meshproof.core import device_marks
from meshproof.health.readings import Signals

# From nvml.h, as numbers, since an older `nvidia-ml-py` lacks the names.
_NOT_SUPPORTED, _TIMEOUT, _UNKNOWN = 3, 10, 999
# No power, no interrupts, a corrupt InfoROM, off the bus, in need of a reset, and not found.
_DEAD = (8, 11, 14, 15, 16, 28)
_CORRECTED, _UNCORRECTED, _VOLATILE, _SRAM = 0, 1, 0, 7
_XID_EVENTS, _SWITCH, _OVER_NVLINK = 0x8, 2, 2
_LINK_COUNT, _RECOVERY_ACTION = 91, 230
_SLOWDOWN_TIMES = {"thermal_ns": 269, "hardware_thermal_ns": 270, "power_brake_ns": 271}
_LINK_ERRORS = {"nvlink_replays": 161, "nvlink_recoveries": 162, "nvlink_crc_errors": 163}
_LINK_RECOVERIES_OF_BLACKWELL = 215  # which has none of those three
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
# nvmlGpuFabricInfo_v2_t. Older releases of the library take its UUID for 80 bytes of text.
_FABRIC_INFO = struct.Struct("I16siIBI")
_SILENT_SIGNALS = 5  # one query can fail by chance, but not so many
_MOST_EVENTS = 100  # in one look, since a dying GPU sends them without end

XIDS = "xid_events"  # among the unread signals, if they cannot be watched
_Queries = dict[str, Callable[[], Any]]


class Unavailable(Exception):
    """The library, or this GPU in it, cannot be had. The text says why."""

    def __init__(self, why: str, dead: bool = False, installed: bool = True) -> None:
        super().__init__(why)
        self.dead, self.installed = dead, installed


def _start() -> Any:
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        raise Unavailable("nvidia-ml-py is not installed", installed=False) from None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        installed = error.value != nvml.NVML_ERROR_LIBRARY_NOT_FOUND
        raise Unavailable(f"NVML says: {error}", installed=installed) from None
    return nvml


def count() -> int:
    """Of the GPUs that this process may see. Raises Unavailable, also if one of them is dead."""
    nvml, seen = _start(), 0
    with contextlib.suppress(nvml.NVMLError):
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                nvml.nvmlDeviceGetHandleByIndex(index)
                seen += 1
            except nvml.NVMLError as error:
                if error.value in (*_DEAD, _UNKNOWN):  # as for most that fall off the bus
                    raise Unavailable(f"NVML says of GPU {index}: {error}", dead=True) from None
    return seen


class Gpu:
    def __init__(self, uuid: str) -> None:
        """By torch's UUID, since NVML's numbers ignore CUDA_VISIBLE_DEVICES. Raises Unavailable."""
        self._nvml = nvml = _start()
        self._errors = (nvml.NVMLError, AttributeError)  # an older release lacks some calls
        try:
            self._handle = self._find(uuid)
        except nvml.NVMLError as error:
            raise Unavailable(f"NVML says: {error}", dead=error.value in _DEAD) from None
        self._answered: set[str] = set()
        self.facts = dict(self._identity())
        self.listed = 0  # how many GPUs the driver has, whatever torch makes of them
        self._others = list(self._like_gpus())
        self._events, self._no_events = None, ""
        try:
            events = nvml.nvmlEventSetCreate()
            nvml.nvmlDeviceRegisterEvents(self._handle, _XID_EVENTS, events)
            self._events = events
        except self._errors as error:
            self._no_events = str(error)

    @property
    def name(self) -> str:
        """As a vendor will ask for it."""
        facts = {"device_uuid": self._uuid} | self.facts
        return device_marks.name("GPU", facts.get("gpu_index", "?"), facts)

    def read(self) -> Signals:
        signals = self._ask(self._under_load() | self._memory() | self._links() | self._state())
        unwatched = {XIDS: self._no_events} if self._no_events else {}
        return Signals(signals.values, signals.unread | unwatched, signals.lost)

    def sample(self) -> Signals:
        """Only what tells something under load alone."""
        return self._ask(self._under_load())

    def uncorrected_errors(self) -> int | None:
        name = "ecc_uncorrected"
        return self._ask({name: self._memory()[name]}).values.get(name)

    def new_xids(self) -> list[int]:
        found: list[int] = []
        try:
            while self._events and len(found) < _MOST_EVENTS:
                found.append(int(self._nvml.nvmlEventSetWait_v2(self._events, 0).eventData))
        except self._errors as error:
            self._no_events = "" if getattr(error, "value", 0) == _TIMEOUT else str(error)
        return found

    def reaches_all_by_nvlink(self) -> bool:
        with contextlib.suppress(*self._errors):
            status = self._nvml.nvmlDeviceGetP2PStatus
            return bool(self._others) and not any(
                status(self._handle, other, _OVER_NVLINK) for other in self._others
            )
        return False

    def nvlink_peers(self) -> list[str]:
        """The UUIDs of the GPUs that it is wired to. On a board that is all, even if links fail."""
        with contextlib.suppress(*self._errors):
            links, status = self._nvlinks(), self._nvml.nvmlDeviceGetP2PStatus
            on_board = links["sxm"] or links["nvswitch"]
            wired = (
                o for o in self._others if on_board or not status(self._handle, o, _OVER_NVLINK)
            )
            return [str(self._nvml.nvmlDeviceGetUUID(other)) for other in wired]
        return []

    def _find(self, uuid: str) -> Any:
        nvml, self._uuid = self._nvml, f"GPU-{uuid}"
        try:
            return nvml.nvmlDeviceGetHandleByUUID(self._uuid)
        except nvml.NVMLError_NotFound:
            instance = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
            return nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)

    def _identity(self) -> Iterator[tuple[str, str]]:
        queries: dict[str, Callable[[], object]] = {
            "gpu_index": lambda: self._get("Index"),
            "serial": lambda: self._get("Serial"),
            "device_uuid": lambda: self._get("UUID"),
            "pci_address": lambda: self._get("PciInfo").busId,
            "nvlink_domain": self._nvlink_domain,
        }
        for name, query in queries.items():
            with contextlib.suppress(*self._errors):  # consumer cards have no serial
                if (value := query()) != "":
                    yield name, value.decode() if isinstance(value, bytes) else str(value)

    def _like_gpus(self) -> Iterator[Any]:
        nvml = self._nvml
        with contextlib.suppress(*self._errors):
            own, model = self._get("Index"), self._get("Name")
            self.listed = nvml.nvmlDeviceGetCount()
            for index in set(range(self.listed)) - {own}:
                with contextlib.suppress(*self._errors):
                    other = nvml.nvmlDeviceGetHandleByIndex(index)
                    yield from [other] if nvml.nvmlDeviceGetName(other) == model else []

    def _ask(self, queries: _Queries) -> Signals:
        """A query gives the signal that it is named for, or several by their own names."""
        values, unread, lost, fell_silent = dict[str, int](), {}, "", 0
        for name, query in queries.items():
            try:
                answer = query()
                answers = answer if isinstance(answer, Mapping) else {name: answer}
                values |= {each: int(value) for each, value in answers.items()}
            except self._errors as error:
                unread[name] = str(error)
                code = getattr(error, "value", 0)
                lost = str(error) if code in _DEAD else lost
                fell_silent += code == _UNKNOWN and name in self._answered
        self._answered |= values.keys()
        if fell_silent >= _SILENT_SIGNALS:
            lost = lost or "Unknown Error, where it had answered before"
        return Signals(values, unread, lost)

    def _under_load(self) -> _Queries:
        return {
            "slowdowns": lambda: self._get("CurrentClocksThrottleReasons"),
            "pcie_width": lambda: self._get("CurrPcieLinkWidth"),
            "pcie_generation": lambda: self._get("CurrPcieLinkGeneration"),
        }

    def _memory(self) -> _Queries:
        rows = ("rows_corrected", "rows_uncorrected", "remap_pending", "remap_failed")
        counter = "MemoryErrorCounter"
        return {
            "ecc_corrected": lambda: self._get("TotalEccErrors", _CORRECTED, _VOLATILE),
            "ecc_uncorrected": lambda: self._get("TotalEccErrors", _UNCORRECTED, _VOLATILE),
            "sram_corrected": lambda: self._get(counter, _CORRECTED, _VOLATILE, _SRAM),
            "sram_uncorrected": lambda: self._get(counter, _UNCORRECTED, _VOLATILE, _SRAM),
            "remap_failed": lambda: dict(zip(rows, self._get("RemappedRows"), strict=True)),
            "retirement_pending": lambda: self._get("RetiredPagesPendingStatus"),
        }

    def _links(self) -> _Queries:
        return {
            "pcie_most_width": lambda: self._get("MaxPcieLinkWidth"),
            "pcie_most_generation": lambda: self._get("MaxPcieLinkGeneration"),
            "pcie_replays": lambda: self._get("PcieReplayCounter"),
            "c2c": lambda: self._get("C2cModeInfoV1").isC2cEnabled,
            "nvlinks": self._nvlinks,
            "nvlink_recoveries": self._nvlink_errors,
            "fabric_state": self._fabric,
        }

    def _state(self) -> _Queries:
        return {
            "recovery_action": lambda: self._sum([_RECOVERY_ACTION]),
            "mig": lambda: self._get("MigMode")[0],
            **{name: lambda f=field: self._sum([f]) for name, field in _SLOWDOWN_TIMES.items()},
        }

    def _nvlinks(self) -> dict[str, int]:
        """`nvlinks` and `nvlinks_up` have a bit for each link."""
        every = [(gpu, self._link_states(gpu)) for gpu in (self._handle, *self._others)]
        own, *others = (states for _, states in every)
        return {
            "nvlinks": sum(1 << link for link in own),
            "nvlinks_up": sum(up << link for link, up in own.items()),
            "like_gpus": len(self._others),
            "sxm": "SXM" in str(self._get("Name")),
            "nvlinks_of_like_gpus": max((sum(s.values()) for s in others), default=0),
            "nvswitch": any(self._leads_to_a_switch(gpu, each) for gpu, each in every),
        }

    def _link_states(self, gpu: Any) -> dict[int, bool]:
        states, own = {}, gpu is self._handle
        try:
            for link in range(self._sum([_LINK_COUNT], gpu)):
                with contextlib.suppress(self._nvml.NVMLError_NotSupported):
                    states[link] = self._nvml.nvmlDeviceGetNvLinkState(gpu, link) != 0
        except self._nvml.NVMLError as error:
            if own and error.value != _NOT_SUPPORTED:  # another GPU's trouble is for its own rank
                raise
        return states

    def _leads_to_a_switch(self, gpu: Any, states: Mapping[int, bool]) -> bool:
        with contextlib.suppress(*self._errors):
            for link in (link for link, up in states.items() if up):
                return bool(self._nvml.nvmlDeviceGetNvLinkRemoteDeviceType(gpu, link) == _SWITCH)
        return False

    def _nvlink_errors(self) -> dict[str, int]:
        links = [link for link, up in self._link_states(self._handle).items() if up]
        try:
            return {name: self._sum((f, n) for n in links) for name, f in _LINK_ERRORS.items()}
        except self._nvml.NVMLError_NotSupported:
            recoveries = self._sum((_LINK_RECOVERIES_OF_BLACKWELL, link) for link in links)
            return {"nvlink_recoveries": recoveries}

    def _fabric(self) -> dict[str, int]:
        try:
            _, status, _, state, health = self._fabric_info()
        except self._nvml.NVMLError_NotSupported:
            status = state = health = 0
        return {"fabric_state": state, "fabric_status": status, "fabric_health": health}

    def _nvlink_domain(self) -> str:
        """Only where NVLink spans nodes."""
        cluster, _, clique, _, _ = self._fabric_info()
        return f"{cluster.hex()}.{clique}" if any(cluster) else ""

    def _fabric_info(self) -> tuple[Any, ...]:
        version = _FABRIC_INFO.size | 2 << 24
        info = ctypes.create_string_buffer(_FABRIC_INFO.size)
        _FABRIC_INFO.pack_into(info, 0, version, b"", 0, 0, 0, 0)
        self._get("GpuFabricInfoV", info)
        return _FABRIC_INFO.unpack(info.raw)[1:]

    def _sum(self, fields: Iterable[int | tuple[int, int]], gpu: Any = None) -> int:
        """Of fields, each perhaps with its link."""
        total, wanted, ask = 0, list(fields), self._nvml.nvmlDeviceGetFieldValues
        for each in ask(gpu or self._handle, wanted) if wanted else ():
            if each.nvmlReturn:
                raise self._nvml.NVMLError(each.nvmlReturn)
            total += int(getattr(each.value, _VALUE_MEMBERS[each.valueType]))
        return total

    def _get(self, what: str, *arguments: object) -> Any:
        return getattr(self._nvml, f"nvmlDeviceGet{what}")(self._handle, *arguments)

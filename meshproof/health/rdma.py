"""A machine's RDMA ports, as /sys shows them, and which of them NCCL would use."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from meshproof import health

_ERROR_COUNTERS = (
    "counters/link_downed",
    "counters/excessive_buffer_overrun_errors",
    "counters/local_link_integrity_errors",
    "counters/symbol_error",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "hw_counters/rnr_nak_retry_err",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/packet_seq_err",
)


@dataclass(frozen=True)
class Port:
    name: str  # such as mlx5_0/1
    state: str
    rate: str
    link_layer: str
    given: bool  # this container may open it
    errors: dict[str, int] = field(default_factory=dict)
    physical_state: str = ""
    card: str = ""  # the same for a virtual function and its parent

    @property
    def adapter(self) -> str:
        return self.name.partition("/")[0]

    @property
    def number(self) -> str:
        return self.name.partition("/")[2]

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def gigabits(self) -> float:
        """Per second, from a rate such as "400 Gb/sec (4X NDR)"."""
        found = re.match(r"\d+(\.\d+)?", self.rate)
        return float(found[0]) if found else 0.0

    def __str__(self) -> str:
        errors = ", ".join(f"{name} {count}" for name, count in self.errors.items() if count)
        counted = (errors or "none") if self.errors else "not read"
        return f"{self.state}, {self.rate}, {self.link_layer}, errors: {counted}"


def adapters() -> tuple[list[str], list[str]]:
    """Those that can be opened, and the rest: a container's /sys shows all of the machine's."""
    given: list[str] = []
    hidden: list[str] = []
    for verbs in sorted(health.ROOT.glob("sys/class/infiniband_verbs/uverbs*")):
        if name := _text(verbs / "ibdev"):
            opens = os.access(health.ROOT / "dev/infiniband" / verbs.name, os.R_OK | os.W_OK)
            (given if opens else hidden).append(name)
    return given, hidden


def ports() -> list[Port]:
    given, _ = adapters()
    found = []
    for folder in sorted(health.ROOT.glob("sys/class/infiniband/*/ports/*")):
        adapter = folder.parent.parent
        counts = {Path(name).name: _text(folder / name) for name in _ERROR_COUNTERS}
        parent = adapter / "device/physfn"
        found.append(
            Port(
                f"{adapter.name}/{folder.name}",
                _text(folder / "state").rpartition(" ")[2],  # as in "4: ACTIVE"
                _text(folder / "rate"),
                _text(folder / "link_layer"),
                adapter.name in given,
                {name: int(count) for name, count in counts.items() if count.isdecimal()},
                _text(folder / "phys_state").rpartition(" ")[2],
                os.path.realpath(parent if parent.exists() else adapter / "device"),
            )
        )
    return found


def for_nccl(every: Iterable[Port], choice: str = "") -> list[Port]:
    """The ports that are there for NCCL, whether up or down. `choice` is NCCL_IB_HCA."""
    found = [port for port in every if _is_chosen(port, choice)]
    # Many a plain Ethernet card has an RDMA side that nobody means to use.
    fabric = [port for port in found if port.link_layer != "Ethernet"]
    if any(port.active and port.given for port in found):
        found = [port for port in found if port.given]
        if not choice and any(port.active and port.given for port in fabric):
            found = [port for port in fabric if port.given]
    else:
        found = [port for port in found if port.given or port in fabric]
    once: dict[tuple[str, str], Port] = {}
    for port in sorted(found, key=lambda port: not port.active):
        once.setdefault((port.card or port.adapter, port.number), port)
    return [port for port in found if port in once.values()]


def is_declined(environment: Mapping[str, str]) -> bool:
    """Whether NCCL has been told to use none."""
    network = environment.get("NCCL_NET", "").lower()
    return environment.get("NCCL_IB_DISABLE") == "1" or network == "socket"


def is_named(port: Port, choice: str) -> bool:
    """Whether NCCL_IB_HCA asks for this very port, and not only for a prefix of its name."""
    names = choice.lstrip("=,")
    return bool(names) and not choice.startswith("^") and _is_chosen(port, f"={names}")


def _is_chosen(port: Port, choice: str) -> bool:
    """NCCL's syntax: `^` excludes, `=` wants whole names, and `:N` picks a port."""
    listed = choice.removeprefix("^")
    entries = [entry.split(":") for entry in listed.removeprefix("=").split(",") if entry]
    matches = any(
        (port.adapter == name if listed.startswith("=") else port.adapter.startswith(name))
        and rest[:1] in ([], [""], [port.number])
        for name, *rest in entries
    )
    return not entries or matches != choice.startswith("^")


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

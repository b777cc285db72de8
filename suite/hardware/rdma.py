"""A machine's RDMA ports, as /sys shows them. Supervisors read them too, so no torch here."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

_ERROR_COUNTERS = (
    "counters/symbol_error",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/packet_seq_err",
)


@dataclass(frozen=True)
class Port:
    name: str
    state: str
    rate: str
    link_layer: str
    given: bool  # this container may open it
    errors: dict[str, int]

    @property
    def should_carry_traffic(self) -> bool:
        """Many a plain Ethernet card has an RDMA side that nobody means to use."""
        return self.state == "ACTIVE" and (self.given or self.link_layer != "Ethernet")

    @property
    def gigabits(self) -> float:
        """Per second, from a rate such as "400 Gb/sec (4X NDR)"."""
        found = re.match(r"\d+(\.\d+)?", self.rate)
        return float(found[0]) if found else 0.0

    def rises_since(self, before: "Port") -> str:
        rises = {name: n - before.errors.get(name, n) for name, n in self.errors.items()}
        return ", ".join(f"{name} +{rise}" for name, rise in rises.items() if rise > 0)

    def __str__(self) -> str:
        errors = ", ".join(f"{name} {count}" for name, count in self.errors.items() if count)
        return f"{self.state}, {self.rate}, {self.link_layer}, errors: {errors or 'none'}"


def adapters(root: Path) -> tuple[list[str], list[str]]:
    """Those that can be opened, and the rest: a container's /sys shows all of the machine's."""
    given: list[str] = []
    hidden: list[str] = []
    for verbs in sorted(root.glob("sys/class/infiniband_verbs/uverbs*")):
        if name := _text(verbs / "ibdev"):
            opens = os.access(root / "dev/infiniband" / verbs.name, os.R_OK | os.W_OK)
            (given if opens else hidden).append(name)
    return given, hidden


def ports(root: Path = Path("/")) -> list[Port]:
    given, _ = adapters(root)
    found = []
    for folder in sorted(root.glob("sys/class/infiniband/*/ports/*")):
        device = folder.parent.parent.name
        counts = {Path(name).name: _text(folder / name) for name in _ERROR_COUNTERS}
        found.append(
            Port(
                f"{device}/{folder.name}",
                _text(folder / "state").rpartition(" ")[2],  # as in "4: ACTIVE"
                _text(folder / "rate"),
                _text(folder / "link_layer"),
                device in given,
                {name: int(count) for name, count in counts.items() if count.isdecimal()},
            )
        )
    return found


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

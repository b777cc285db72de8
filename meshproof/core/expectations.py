"""`--expect`: what a run must record. Nodes read these too, so they cannot use pydantic."""

import difflib
import math
import operator
import re
from dataclasses import dataclass

from meshproof.core import parsers
from meshproof.core.measurements import METRICS
from meshproof.core.text import yes_or_no

TRANSPORT, DEVICES = "transport", "devices"
GPUDIRECT, PROVIDER, NIC = "gpudirect", "provider", "nic"
PEER_TRANSPORT, NVLS = "peer_transport", "nvls"
SOCKET, RDMA = "socket", "rdma"  # as transports: TCP under any name, and all the others

_BETWEEN_NODES = (TRANSPORT, GPUDIRECT, PROVIDER, NIC)
_YES_OR_NO = (GPUDIRECT, NVLS)
_WORDS = (*_BETWEEN_NODES, PEER_TRANSPORT, NVLS, "device_name", "backend")
_FACTS = (*_WORDS, "torch", "driver", "runtime", "nccl", "python", "pcie_width")  # of each rank
NAMES = (*_FACTS, DEVICES, *METRICS)

_ALIASES = {"busbw": "bus_bandwidth", "device_count": DEVICES, "device_model": "device_name"}
_FORM = re.compile(r"\s*([\w.-]+)\s*(>=|<=|==?)\s*(\S.*?)\s*", re.ASCII | re.DOTALL)
_SIGNS = {">=": operator.ge, "<=": operator.le, "=": operator.eq}
_VERSION = re.compile(r"\d{1,9}(\.\d{1,9})*")


@dataclass(frozen=True)
class Expectation:
    name: str
    sign: str
    value: str

    def __str__(self) -> str:
        return f"{self.name}{self.sign}{self.value}"

    @property
    def between_nodes(self) -> bool:
        """Whether it takes two nodes to tell."""
        metric = METRICS.get(self.name)
        return metric.between_nodes if metric else self.name in _BETWEEN_NODES

    def holds_for(self, found: str | float) -> bool:
        if not isinstance(found, str):
            return bool(_SIGNS[self.sign](found, float(self.value)))
        wanted, found = self.value.lower(), found.lower()
        if self.name == TRANSPORT and wanted in (SOCKET, RDMA):
            return is_sockets(found) == (wanted == SOCKET)
        if self.name in _WORDS:  # H100 is met by "NVIDIA H100 80GB HBM3", and H20 not by an H200
            return bool(re.search(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9])", found))
        if self.sign == "=":  # 2.13 is met by 2.13.0+cu130
            return bool(re.match(rf"{re.escape(wanted)}($|[.+])", found))
        if not (version := _VERSION.match(found)):
            return False
        limit = _numbers(wanted)
        have = (*_numbers(version[0]), *[0] * len(limit))[: len(limit)]
        return bool(_SIGNS[self.sign](have, limit))


def parse(text: str) -> Expectation:
    """Raises ValueError."""
    if not (form := _FORM.fullmatch(text)):
        raise ValueError(
            "expected NAME=VALUE, NAME>=N or NAME<=N. In a shell, put quotes around > and <"
        )
    name, sign, value = form[1].lower().replace("-", "_"), form[2].replace("==", "="), form[3]
    name = _ALIASES.get(name, name)
    if name not in NAMES:
        close = difflib.get_close_matches(name, NAMES, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise ValueError(f"nothing called {name} is recorded. {hint}There are {', '.join(NAMES)}")
    if name in METRICS and sign == "=":
        raise ValueError(f"a measurement is never exact: use '{name}>={value}'")
    if name in (*METRICS, DEVICES) and not _is_number(value):
        unit = f", in {METRICS[name].unit}" if name in METRICS else ""
        raise ValueError(f"{name} takes a plain number{unit}")
    if name in _WORDS and sign != "=":
        raise ValueError(f"{name} is a word, so it takes only =")
    if name in _FACTS and sign != "=" and not _VERSION.fullmatch(value):
        raise ValueError(f"with {sign}, {name} takes digits and dots, as in 2.13")
    if name in _YES_OR_NO:
        try:
            value = yes_or_no(parsers.boolean(value))
        except ValueError:
            raise ValueError(f"{name} takes yes or no") from None
    return Expectation(name, sign, value)


def is_sockets(transport: str) -> bool:
    """FastSocket and GPUDirect-TCPX are TCP too."""
    return bool(re.search("socket|tcp", transport, re.IGNORECASE))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _is_number(text: str) -> bool:
    try:
        return 0 <= float(text) < math.inf
    except ValueError:
        return False

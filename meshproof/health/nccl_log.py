"""What NCCL says only in its log: the paths that it took, and its warnings. No torch here."""

import re
from dataclasses import dataclass, field

from meshproof.core.records import NcclWarning

# A rank prints it to have all that NCCL logged before it handed back. It is not shown.
REQUEST = "meshproof: which paths did NCCL take?"

_INFO = " NCCL INFO "
_NETWORK = re.compile(r"Using network ([\w /.-]{1,40})", re.ASCII)
_PROVIDER = re.compile(r"NET/OFI Selected provider is ([\w;]{1,40})", re.ASCII | re.IGNORECASE)
_PORT = re.compile(r"\[(\d{1,3})\] ?([\w.-]{1,40}):(\d{1,3})/(IB|RoCE)", re.ASCII)
_WITHIN_NODE = re.compile(r" via (P2P|SHM)\b")
# With a rank in brackets after the NIC's number, it is that rank's NIC, which PXN borrows.
_OVER_NETWORK = re.compile(r" via NET/[^/]+/(\d{1,3})(\(\d+\))?(/GDRDMA)?")
_NVLS = re.compile(r"NVLS multicast support is (not )?available")
_WARNING = re.compile(r"NCCL WARN (.+)")
_PEER = re.compile(r"\b(?:peer|to|from) ([0-9a-fA-F.:]{3,45})(?:%\w+)?<\d+>")
_ADAPTER = re.compile(r"\b(?:hca|dev) ([a-z][\w.-]{1,40})|NET/IB ?: (\w{1,40}):\d+ Got", re.ASCII)


@dataclass
class Paths:
    """Of one rank, since its world began."""

    network: str = ""
    provider: str = ""  # of libfabric
    ports: dict[str, str] = field(default_factory=dict)  # by NCCL's number, such as mlx5_0/1
    roce: bool = False
    nics: dict[str, int] = field(default_factory=dict)  # how many connections each number carries
    gpudirect: bool = False  # on some connection: many a machine only receives by it
    p2p: bool = False
    shared_memory: bool = False
    nvls: bool | None = None

    def read(self, line: str) -> None:
        if not (line := line.partition(_INFO)[2]):
            return
        if found := _NETWORK.match(line):
            self.network = found[1].strip().lower()
        elif found := _PROVIDER.match(line):
            self.provider = found[1].lower()
        elif line.startswith("NET/IB : Using"):
            ports = _PORT.findall(line)
            self.ports = {number: f"{adapter}/{port}" for number, adapter, port, _ in ports}
            self.roce = bool(ports) and all(layer == "RoCE" for *_, layer in ports)
        elif found := _WITHIN_NODE.search(line):
            self.p2p |= found[1] == "P2P"
            self.shared_memory |= found[1] == "SHM"
        elif found := _OVER_NETWORK.search(line):
            if not found[2]:
                self.nics[found[1]] = self.nics.get(found[1], 0) + 1
                self.gpudirect |= bool(found[3])
        elif found := _NVLS.match(line):
            self.nvls = not found[1]


def is_chatter(line: str) -> bool:
    return _INFO in line


def warning_in(line: str) -> NcclWarning | None:
    if not (found := _WARNING.search(line)):
        return None
    peer, adapter = _PEER.search(found[1]), _ADAPTER.search(found[1])
    return NcclWarning(
        found[1], peer[1] if peer else "", adapter[1] or adapter[2] if adapter else ""
    )

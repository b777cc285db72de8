"""What the cluster's own monitors hold against a node, from its conditions. Pure.

Only a condition's name tells whether True is good or bad. One whose name does not is passed over.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from meshproof.core.text import counted, one_line, some_of
from meshproof.launchers.kubernetes.resources import Manifest, words

_BAD_IF_FALSE = re.compile(r".+(?<!Not)(?<!Un)(Ready|Healthy)")  # `Ready` itself is an obstacle
_FAULTS = (
    "Errors?|Failure|Failed|Fault|Fatal|Problem|Issue|Unhealthy|NotReady|Unavailable|Missing"
    "|Down|Inactive|Flapping|Throttling|Deadlock|Pressure"
)
_BAD_IF_TRUE = re.compile(
    "|".join(
        (
            rf"(?!.*No[A-Z]).*({_FAULTS})\d*",
            r"Gpu\w+Watch|SysLogsGPUFallenOff",  # NVSentinel
            r"(InfiniBand|Ethernet|EFA)(State|Degradation|CharDevice)Check",  # its NIC monitor
            r"Unhealthy\w+|GPUECCRemapPending",  # AKS
            r"Read[oO]nly\w+|Corrupt\w+|XfsShutdown|Frequent\w+",  # node-problem-detector
        )
    )
)
_NOTICE = re.compile(r"(?i)mainten|upgrade|reboot|drain|scaledown")  # plans, and no faults
_HARDWARE = re.compile(
    r"(?i:gpu|accelerator|acceleratedhardware|nvlink|nvswitch|infiniband|rdma)"
    r"|X(ID|id)|RoCE|^(IB|EFA)[A-Z]|^EthernetStateCheck"
)
# What the field only warns of, and a monitor that has lost its own daemon.
_MILD = re.compile(r"(?i)throttl|pressure|nonfatal|deviceplugin|dcgm|exporter")
_MILD_REASON = "DCGMError"  # EKS gives it in the condition of the hardware itself

_MOST_LINES = 4


@dataclass(frozen=True)
class Complaint:
    condition: str  # as in `KernelDeadlock=True`
    reason: str
    words: str  # the reason, and the message
    sick: bool  # an accelerator or an RDMA adapter is at fault

    def __str__(self) -> str:
        return f"{self.condition} ({self.words})" if self.words else self.condition


def complaints(conditions: Iterable[Manifest]) -> Iterator[Complaint]:
    for each in conditions:
        name, status = each["type"].rpartition("/")[2], each["status"]
        rule = {"True": _BAD_IF_TRUE, "False": _BAD_IF_FALSE}.get(status)
        if rule and rule.fullmatch(name) and not _NOTICE.search(name):
            reason = each.get("reason") or ""
            sick = bool(_HARDWARE.search(name)) and not _MILD.search(name)
            condition = f"{one_line(each['type'], 80)}={status}"
            said = one_line(words(each), 200)
            yield Complaint(condition, reason, said, sick and reason != _MILD_REASON)


def summary(by_node: Mapping[str, Sequence[Complaint]]) -> list[str]:
    """In a few lines however many nodes there are, with sick hardware first."""
    alike: dict[tuple[bool, str, str], dict[str, Complaint]] = defaultdict(dict)
    for name, found in by_node.items():
        for each in found:
            alike[not each.sick, each.condition, each.reason][name] = each
    groups = [alike[key] for key in sorted(alike)]
    lines = []
    for group in groups[:_MOST_LINES]:
        name, first = next(iter(group.items()))
        whose = f"{name} says " if len(group) > 1 else ""
        said = f" ({whose}{first.words})" if first.words else ""
        lines.append(f"{first.condition} on {some_of(group, 3)}{said}")
    if rest := groups[_MOST_LINES:]:
        names = dict.fromkeys(name for group in rest for name in group)
        lines.append(f"{counted(len(rest), 'more condition')} on {some_of(names, 3)}")
    return lines

"""The next step for a part. Only evidence of its own gets a part pulled."""

from meshproof.core.measurements import HOST, METRICS
from meshproof.core.observations import FailureMode, Observation

_OF_HEALTH_RULES = {
    "driver": "Read {node}'s kernel log, and reboot it or mend its driver.",
    "recovery": "Do as the driver asks, and test again.",
    "ecc": "Reset {device}, and replace {it} if the errors come back.",
    "nvlink": "Reseat {device}, and replace {it} or the board if the links stay down.",
    "nvlink_errors": "Reseat {device}, and replace {it} or the board if the errors come back.",
    "fabric_manager": "Restart the fabric manager on {node}, and test again.",
    "throttling": "Check {node}'s cooling and power supply.",
    "pcie_link": "Reseat {device}, and check the slot and riser.",
    "rdma_ports": "Check that port's cable and its switch port.",
    "rdma_errors": "Clean or replace that port's cable.",
}
_RESET = "Reset {device}, and replace {it} if the fault comes back."
_REPLACE = "Replace {device}."
_OUT_OF_SERVICE = "Take {node} out of service, and "
_KERNEL_LOG = _OUT_OF_SERVICE + "look in its kernel log for an Xid or a lack of memory."
_OF_DEVICES = {
    FailureMode.WRONG_RESULT: _REPLACE,
    FailureMode.FAILED_CHECK: _RESET,
    FailureMode.WRONG_DATA: "Reseat {device}, and replace {it} or the board if it fails again.",
    FailureMode.UNREACHABLE: "Reseat {device}, and replace {it} or the board if it fails again.",
    FailureMode.SLOW_DATA: "Reseat {device}, and check the links within {node}.",
    FailureMode.SLOW: "Check {node}'s cooling and power, and replace {device} if nothing helps.",
}
_OF_CPUS = {
    FailureMode.WRONG_RESULT: _OUT_OF_SERVICE + "have its CPU and memory checked.",
    FailureMode.SLOW: "Look for other work on {node}, and check its cooling.",
}
_OF_ANY_PART = {
    FailureMode.CLUSTER: "Mend that on {node}, and qualify it again.",
    FailureMode.LOST: _OUT_OF_SERVICE + "check its kernel log, power, network and memory limit.",
    FailureMode.CRASH: _KERNEL_LOG,
    FailureMode.HANG: _KERNEL_LOG,
    FailureMode.EXPECTATION: "Bring {node} into line with the others, or change --expect.",
}
_OF_PATHS = (FailureMode.WRONG_DATA, FailureMode.UNREACHABLE, FailureMode.SLOW_DATA)
_SMALL_WORLD = 8  # nodes
_QUALIFY = "meshproof qualify"
_AGAIN = "meshproof qualify again"

MEND_THE_NODE = _OUT_OF_SERVICE + "have its devices and the links between them checked."
MEND_THE_NIC = "Check that NIC's cable and switch port, and replace the NIC if they are sound."
MEND_THE_NETWORK = _OUT_OF_SERVICE + "check its NICs, cables and switch ports."
TEST_THEM = f"Mend the cause that the verdict names, and run {_AGAIN}."
RUN_AGAIN = "Mend the cause that the verdict names, and run again."
# So many devices do not break at once.
MEND_THE_HOST = _OUT_OF_SERVICE + "check its driver, memory and board before replacing any device."
OWN_CHECK = (
    "If that check is your own, look for a bug in it first. "
    "Otherwise take {node} out of service, and read its kernel log."
)
KEEP_OUT = f"Keep {{node}} out of service until it has passed that in {_QUALIFY}."
TAKE_IT_OUT = f"Replace the device, unless it passes that in {_QUALIFY}."
NO_PEER = (
    "No other device got it right, so run the same on another machine first. "
    "If that passes, take {node} out of service."
)


def for_fault(seen: Observation, noun: str = "", count: int = 1) -> str:
    """Of so many devices, or of a whole node if there is no `noun`. `{node}` is left to fill in."""
    is_cpu = noun.startswith("CPU")
    if seen.mode is FailureMode.HEALTH:
        rule = seen.cases[0].partition("[")[2].removesuffix("]") if seen.cases else ""
        step = _REPLACE if seen.permanent else _OF_HEALTH_RULES.get(rule, _RESET)
    elif is_of_network(seen) or (seen.mode in _OF_PATHS and not noun):
        step = MEND_THE_NETWORK
    elif seen.metric == HOST:
        step = _OF_HEALTH_RULES["pcie_link"]
    else:
        own = _OF_CPUS if is_cpu else _OF_DEVICES if noun else {}
        step = own.get(seen.mode) or _OF_ANY_PART.get(seen.mode, MEND_THE_NODE)
    noun, many = noun or "device", count > 1 or not noun
    device, it = (f"the {noun}s", "them") if many else (f"the {noun}", "it")
    return step.format(device=device, it=it, node="{node}")


def is_of_network(seen: Observation) -> bool:
    return seen.metric in METRICS and METRICS[seen.metric].between_nodes


def for_suspect(seen: Observation, of_fleet: bool, nodes: int) -> str:
    """A fleet has tried other partners already, so it takes a longer test or a look."""
    if seen.mode is FailureMode.TIED_VOTE:
        return "Pull nothing yet. Run it again with one more like node, which breaks the tie."
    if seen.mode is FailureMode.FAILS_WITH_PEERS or is_of_network(seen):
        return f"Check its NICs, cables and switch ports, and then run {_AGAIN}."
    if seen.mode is FailureMode.EXPECTATION:
        return "Mend that or change --expect, and test again."
    if of_fleet and nodes > _SMALL_WORLD:
        return f"Pull nothing yet. Run {_AGAIN} with a small --max-world-nodes."
    return to_settle(of_fleet)


def to_settle(of_fleet: bool) -> str:
    if of_fleet:
        return f"Pull nothing yet. Run {_AGAIN} for longer, as with --duration 3600."
    return f"Pull nothing yet. Run {_QUALIFY} on these nodes, which tries them in small groups."


def for_link(seen: Observation, of_fleet: bool) -> str:
    look = "cables and switch ports"
    if seen.mode is FailureMode.UNREACHABLE:
        look = f"firewall, {look}"
    if of_fleet:
        return f"Pull neither node. Check the {look} between them, and then run {_AGAIN}."
    return f"Pull neither node yet. Check the {look}, or run {_QUALIFY} to try other partners."


def for_switch(of_fleet: bool) -> str:
    command = _AGAIN if of_fleet else _QUALIFY
    return f"Pull no node. Check the switch that they share, and then run {command}."

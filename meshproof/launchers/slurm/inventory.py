"""The nodes, partitions and switches that Slurm shows this user."""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from meshproof.core.errors import LaunchError
from meshproof.launchers.slurm import client
from meshproof.launchers.slurm.allocation import expanded

_COLUMNS = ("%N", "%P", "%a", "%l", "%T", "%G", "%E")
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,]+?))??(?::(\d+))?(?=,|$)")
_DURATION = re.compile(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+")
_OUT_OF_SERVICE = ("drain", "down", "fail", "inval", "error", "unknown", "future", "reboot")
_IN_USE = ("allocated", "mixed", "blocked")  # the last by a job that has its whole block
_SET_ASIDE = ("reserved", "maint")


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool = False
    state: str = "up"
    most_minutes: int | None = None


@dataclass(frozen=True)
class Node:
    name: str
    state: str = "idle"  # with sinfo's suffix, as in `mixed*`
    reason: str = ""
    gpus: int = 0
    model: str = ""
    partitions: tuple[str, ...] = ()

    @property
    def is_dead(self) -> bool:
        return "*" in self.state or self.state.startswith("down")

    @property
    def is_out_of_service(self) -> bool:
        return self.is_dead or self.state.startswith(_OUT_OF_SERVICE)

    @property
    def is_drained(self) -> bool:
        """Or draining. A node that is also down shows as this."""
        return self.state.startswith(("drain", "fail"))

    @property
    def is_planned(self) -> bool:
        """It is kept empty for a job that waits for more nodes."""
        return self.state.startswith("planned") or self.state.endswith("-")

    @property
    def is_busy(self) -> bool:
        return self.state.startswith(_IN_USE)

    @property
    def is_reserved(self) -> bool:
        return self.state.startswith(_SET_ASIDE) or "$" in self.state

    @property
    def condition(self) -> str:
        reason = self.reason or ("not responding" if "*" in self.state else "")
        return f"{self.state} ({reason})" if reason else self.state


@dataclass(frozen=True)
class Inventory:
    """Empty where the site hides its nodes."""

    nodes: dict[str, Node] = field(default_factory=dict)
    partitions: dict[str, Partition] = field(default_factory=dict)

    @property
    def default_partition(self) -> str | None:
        return next((each.name for each in self.partitions.values() if each.is_default), None)

    def within(self, partitions: Collection[str]) -> list[Node]:
        return [node for node in self.nodes.values() if set(node.partitions) & set(partitions)]

    def partition_of(self, names: Iterable[str], among: Collection[str] = ()) -> str | None:
        """One that has them all. The default comes first, and one that is not up comes last."""
        nodes = [self.nodes[name] for name in names if name in self.nodes]
        known = [self.partitions[p] for p in among or self.partitions if p in self.partitions]
        fitting = (each for each in known if all(each.name in n.partitions for n in nodes))
        best = min(fitting, key=lambda p: (p.state != "up", not p.is_default), default=None)
        return best.name if best else None


def read(hidden_too: bool) -> Inventory:
    """Hidden are also the partitions that this user may not use."""
    everything = ["--all"] * hidden_too
    command = ("sinfo", "--noheader", "--Node", *everything, f"--format={'|'.join(_COLUMNS)}")
    try:
        return parse(client.call(*command))
    except client.Refused as error:
        if "permission denied" not in str(error).lower():
            raise
        return Inventory()


def parse(text: str) -> Inventory:
    found = Inventory()
    for name, marked, available, limit, state, gres, reason in client.rows(text, len(_COLUMNS)):
        partition = marked.removesuffix("*")
        if partition not in found.partitions:
            is_default = marked != partition
            found.partitions[partition] = Partition(
                partition, is_default, available, _minutes(limit)
            )
        node = found.nodes.get(name) or Node(
            name, state.lower(), "" if reason == "none" else reason, *_gpus(gres)
        )
        found.nodes[name] = replace(node, partitions=(*node.partitions, partition))
    return found


def _gpus(gres: str) -> tuple[int, str]:
    """From `gpu:h100:8(S:0-1),shard:h100:64`."""
    kinds = _GPUS.findall(re.sub(r"\([^)]*\)", "", gres))
    models = dict.fromkeys(model for model, _ in kinds if model)
    return sum(int(count or 1) for _, count in kinds), " and ".join(models)


def _minutes(limit: str) -> int | None:
    if not (found := _DURATION.fullmatch(limit)):
        return None
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (days * 24 + hours) * 60 + minutes


def reserved(reservation: str) -> tuple[str, ...]:
    """The nodes of a reservation. Raises LaunchError if there is no such one."""
    shown = client.call("scontrol", "--oneliner", "show", "reservation", reservation)
    if not (lists := re.findall(r"(?<!\S)Nodes=(\S+)", shown)):
        raise LaunchError(f"Slurm has no reservation {reservation}.")
    return expanded(",".join(lists))


def active_reservations() -> dict[str, tuple[str, ...]]:
    """Each with its nodes."""
    lines = client.call("scontrol", "--oneliner", "show", "reservation").splitlines()
    listed = (dict(reversed(re.findall(r"(\w+)=(\S+)", line))) for line in lines)
    return {
        each["ReservationName"]: expanded(each["Nodes"])
        for each in listed
        if each.get("State") == "ACTIVE" and each.get("Nodes", "(null)") != "(null)"
    }


def switches() -> dict[str, str]:
    """Each node's leaf switch or block. None is known without a topology plugin."""
    with contextlib.suppress(client.Refused):
        return parse_topology(client.call("scontrol", "show", "topology"))
    return {}


def parse_topology(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for line in text.splitlines():
        fields = dict(re.findall(r"(\w+)=(\S+)", line))
        name = fields.get("SwitchName") or fields.get("BlockName")
        if name and fields.get("Level", "0") == "0":
            for node in expanded(fields.get("Nodes", "")):
                found.setdefault(node, name)
    return found

"""Which nodes a pod could go to, as the scheduler would judge them. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from meshproof.analysis.rerun_placement import CORDON
from meshproof.core.text import some_of
from meshproof.launchers.kubernetes import gpu_modes
from meshproof.launchers.kubernetes.conditions import Complaint, complaints
from meshproof.launchers.kubernetes.demand import amount
from meshproof.launchers.kubernetes.resources import Manifest, condition, dig

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"
_CORDON = dict(zip(("key", "effect"), CORDON.split(":"), strict=True))


class Reason(Enum):
    NOT_READY = "not ready"
    CORDONED = "cordoned"
    TAINTED = "tainted"
    NONE = "no"
    TOO_LITTLE = "too little"
    UNHEALTHY = "an unhealthy"
    MIG = "in MIG mode"
    SHARED = "GPUs shared by"
    PLUGIN_OFF = "its device plugin turned off"
    NO_FLAVOR = "in no flavor of the queue"


_HAD = (Reason.NONE, Reason.TOO_LITTLE, Reason.UNHEALTHY, Reason.SHARED, Reason.PLUGIN_OFF)


@dataclass(frozen=True)
class Obstacle:
    """Why no pod may go to a node."""

    reason: Reason
    subject: str = ""  # the taint's key, the resource, the way of sharing, or the queue
    detail: str = ""

    def told(self, having: str) -> str:
        """`having` stands before a lack, as in `with no nvidia.com/gpu`."""
        had = self.reason in _HAD
        return " ".join(filter(None, [having * had, self.reason.value, self.subject]))

    def __str__(self) -> str:
        return self.told("it has") + f" ({self.detail})" * bool(self.detail)


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str]
    offers: Mapping[str, str]
    taints: tuple[Manifest, ...] = ()
    ready: bool = True
    cordoned: bool = False
    capacity: Mapping[str, str] = field(default_factory=dict)  # with the devices that are unhealthy
    complaints: tuple[Complaint, ...] = ()

    @classmethod
    def of(cls, manifest: Manifest) -> "Node":
        return cls(
            manifest["metadata"]["name"],
            manifest["metadata"].get("labels") or {},
            dig(manifest, "status", "allocatable") or {},
            tuple(dig(manifest, "spec", "taints") or ()),
            ready=bool(condition(manifest, "Ready")),
            cordoned=bool(dig(manifest, "spec", "unschedulable")),
            capacity=dig(manifest, "status", "capacity") or {},
            complaints=tuple(complaints(dig(manifest, "status", "conditions") or ())),
        )

    @property
    def sickness(self) -> str:
        """What the cluster says is wrong with its accelerators or its RDMA adapters."""
        return some_of((str(each) for each in self.complaints if each.sick), 2)

    def count(self, resource: str) -> int:
        return int(amount(self.offers.get(resource, 0)))

    def installed(self, resource: str) -> int:
        """More than `count` where the device plugin has found some unhealthy."""
        return max(int(amount(self.capacity.get(resource, 0))), self.count(resource))

    def offer(self, resource: str) -> gpu_modes.Offer:
        return gpu_modes.offer(resource, self.labels, self._installed)

    def devices(self, resource: str) -> int:
        """As `installed`, with a device that is offered several times counted once."""
        return self.installed(resource) // self.offer(resource).replicas

    def can_give(self, resource: str, devices: int) -> bool:
        """Whether one pod can use so many different ones."""
        return devices <= (1 if self.offer(resource).single else self.devices(resource))

    @cached_property
    def mig_layout(self) -> str:
        return gpu_modes.mig_layout(self.labels, self._installed)

    @cached_property
    def _installed(self) -> dict[str, int]:
        """For minutes after a change of mode, the old resource keeps its capacity."""
        ours = [name for name in {*self.offers, *self.capacity} if name.startswith("nvidia.com/")]
        current = list(filter(self.count, ours)) or filter(self.installed, ours)
        return {name: self.installed(name) for name in current}

    def is_chosen_by(self, spec: Manifest) -> bool:
        selector = spec.get("nodeSelector") or {}
        terms = dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
        return (
            spec.get("nodeName", self.name) == self.name
            and all(self.labels.get(key) == value for key, value in selector.items())
            and (not terms or any(map(self._meets, terms)))
        )

    def _meets(self, term: Manifest) -> bool:
        fields = {"metadata.name": self.name}
        return all(_holds(each, fields) for each in term.get("matchFields") or []) and all(
            _holds(each, self.labels) for each in term.get("matchExpressions") or []
        )

    def obstacle(self, tolerations: list[Manifest], may_grow: bool) -> Obstacle | None:
        """If the tolerations `may_grow`, others may add any but that of a cordon."""
        if not self.ready:
            return Obstacle(Reason.NOT_READY)
        if self.cordoned and not _tolerated(_CORDON, tolerations):
            return Obstacle(Reason.CORDONED)
        for taint in () if may_grow else self.taints:
            if taint["effect"] != "PreferNoSchedule" and not _tolerated(taint, tolerations):
                return Obstacle(Reason.TAINTED, taint["key"])
        return None


def _holds(requirement: Manifest, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(str(requirement.get("key"))), str(requirement.get("operator"))
    values = [str(each) for each in requirement.get("values") or []]
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        number, limit = int(value or ""), int(values[0])
    except (ValueError, IndexError):
        return False
    return number > limit if operator == "Gt" else number < limit


def _tolerated(taint: Manifest, tolerations: list[Manifest]) -> bool:
    return any(
        each.get("key") in (None, "", taint["key"])
        and each.get("effect") in (None, "", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )

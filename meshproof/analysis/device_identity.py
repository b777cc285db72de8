"""Which physical device a rank had: by its serial, or else its UUID."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from meshproof.core.device_marks import if_real
from meshproof.core.results import FaultyDevice, Rank


@dataclass(frozen=True)
class Identity:
    """Only the health checks read a serial, so the same device may be seen without one."""

    serial: str
    uuid: str

    def __bool__(self) -> bool:
        return bool(self.serial or self.uuid)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.serial, self.uuid)))

    def is_same(self, other: "Identity | FaultyDevice") -> bool:
        if self.serial and other.serial:
            return self.serial == other.serial
        return bool(self.uuid) and self.uuid == other.uuid

    def is_other(self, other: "Identity") -> bool:
        """Whether the two are known to differ."""
        return bool(self and other) and not self.is_same(other)

    def __str__(self) -> str:
        return f"serial {self.serial}" if self.serial else f"UUID {self.uuid}"


def identity_of(rank: Rank) -> Identity:
    return _identity(rank.facts.get("serial", ""), rank.facts.get("device_uuid", ""))


@functools.cache
def _identity(serial: str, uuid: str) -> Identity:
    return Identity(if_real(serial), if_real(uuid))


def holds(ranks: Iterable[Rank], device: Identity | FaultyDevice) -> bool:
    return any(identity_of(rank).is_same(device) for rank in ranks)

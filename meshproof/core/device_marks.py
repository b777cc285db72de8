"""A device's serial and UUID, and the name that the health rules and the reports both give it."""

from collections.abc import Mapping

_OF_NO_DEVICE = ("", "unknown", "n/a", "[n/a]", "none")


def if_real(mark: str) -> str:
    """A serial or a UUID, unless it only stands in for one. torch's UUIDs lack NVML's prefix."""
    mark = mark.removeprefix("GPU-")
    return "" if mark.strip("0- ").lower() in _OF_NO_DEVICE else mark


def mark_of(facts: Mapping[str, str]) -> str:
    """Its serial, or else its UUID. Empty for a CPU."""
    return next(filter(if_real, (facts.get("serial", ""), facts.get("device_uuid", ""))), "")


def name(noun: str, number: str, facts: Mapping[str, str]) -> str:
    """`GPU 1 (serial 1654)`."""
    mark = "serial " * bool(if_real(facts.get("serial", ""))) + mark_of(facts)
    return f"{noun} {number}" + f" ({mark})" * bool(mark)

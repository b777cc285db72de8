"""Quarantine as a drain. The node's comment has the failure, since resuming it wipes its reason.

A drained node runs no job. For a test it is reserved, then resumed, and afterwards drained before
the reservation goes. So wherever the runner is killed, one of the two keeps other work off.
"""

import base64
import contextlib
import getpass
import re
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from meshproof.analysis.fleet import labels
from meshproof.analysis.fleet.labels import Label
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.core.errors import LaunchError
from meshproof.core.text import one_line
from meshproof.launchers.interface import Marks, NodeChanged
from meshproof.launchers.slurm import client, inventory

_RESERVATION = "meshproof-quarantine."  # and the run
_RECORD = re.compile(r" ?meshproof-quarantine:([\w-]*)", re.ASCII)
_OF_SLURM = ("", "Not responding", "Node unexpectedly rebooted")  # why a node is down by itself
_NO_NODE = "meshproof-asks-for-its-rights"
_LONGEST_RECORD = 1 << 20


@dataclass(frozen=True)
class Shown:
    """A node, with all that bears on its quarantine."""

    node: inventory.Node
    comment: str
    reservations: tuple[str, ...]  # that hold it now

    @property
    def record(self) -> Label | None:
        found = _RECORD.search(self.comment)
        with contextlib.suppress(ValueError, zlib.error):
            packed = base64.urlsafe_b64decode(f"{found[1]}==") if found else b""
            return Label.of_record(
                zlib.decompressobj().decompress(packed, _LONGEST_RECORD).decode()
            )
        return None

    @property
    def is_drained_by_us(self) -> bool:
        record = self.record
        return bool(record and self.node.is_drained and self.node.reason.startswith(_stamp(record)))

    @property
    def standing(self) -> Standing:
        """Resuming the node by hand lifts the quarantine."""
        node, ours = self.node, self.is_drained_by_us
        stopped = node.is_drained or (node.is_out_of_service and node.reason not in _OF_SLURM)
        on_trial = any(map(_is_ours, self.reservations))
        return Standing(self.record if ours or on_trial else None, stopped and not ours)


def _is_ours(reservation: str) -> bool:
    return reservation.startswith(_RESERVATION)


def _stamp(mark: Label) -> str:
    node = labels.read("", mark)
    assert node
    return _plain(f"meshproof {node.run} {node.tested}:")


def _plain(text: str) -> str:
    """scontrol takes quotes off, and a database may keep only 255 bytes of a reason."""
    return re.sub(r"""[^ -~]|["'\\]""", "?", one_line(text, 200))


def _packed(mark: Label) -> str:
    text = base64.urlsafe_b64encode(zlib.compress(mark.record.encode(), 9)).decode().rstrip("=")
    return f"meshproof-quarantine:{text}"


def _update(name: str, *changes: str) -> None:
    client.call("scontrol", "update", f"NodeName={name}", *changes)


def _drain(name: str, mark: Label, *more: str) -> None:
    node = labels.read(name, mark)
    assert node
    _update(name, "State=DRAIN", f"Reason={_stamp(mark)} {_plain(node.why)[:160]}", *more)


def shown() -> dict[str, Shown]:
    listing = client.call("sinfo", "--noheader", "--Node", "--all", "--Format=NodeList:|,Comment:")
    comments = {name: text for name, text in client.rows(listing, 2) if text != "(null)"}
    reserved = {name: set(nodes) for name, nodes in inventory.active_reservations().items()}
    return {
        name: Shown(node, comments.get(name, ""), tuple(r for r in reserved if name in reserved[r]))
        for name, node in inventory.read(hidden_too=True).nodes.items()
    }


class Drains(Marks):
    def __init__(self, run: str) -> None:
        self.reservation = _RESERVATION + run
        self.admitted: set[str] = set()
        self._has_reserved = False

    def require_rights(self) -> None:
        """Slurm looks at the caller's rights before it looks for the node."""
        try:
            _update(_NO_NODE, "Comment=")
        except client.Refused as error:
            if "invalid node name" not in str(error).lower():
                raise LaunchError(
                    f"--quarantine drains nodes, which takes Slurm's AdminLevel=Admin ({error}). "
                    "Run it as such a user, or leave it out."
                ) from None

    def read(self) -> dict[str, Standing]:
        return {name: each.standing for name, each in shown().items()}

    def testable(self) -> set[str]:
        """The nodes that only their quarantine keeps from a test."""
        return {name for name, each in shown().items() if _is_testable(each)}

    def write(self, name: str, expected: Standing, mark: Label | None) -> None:
        found = shown().get(name)
        if not found or found.standing != expected:
            raise NodeChanged
        others = _RECORD.sub("", found.comment).strip()
        if mark:
            _drain(name, mark, "Comment=" + f"{others} {_packed(mark)}".strip())
        elif found.is_drained_by_us:
            _update(name, "State=UNDRAIN", f"Comment={others}")
        else:
            raise LaunchError(f"it is in the reservation {found.reservations[0]}")

    def admit(self, names: Collection[str]) -> None:
        found = shown()
        # What a killed run has left. Where its jobs still run, the next run will do this.
        left = {r for each in found.values() for r in each.reservations if _is_ours(r)}
        left -= {r for each in found.values() if each.node.is_busy for r in each.reservations}
        for reservation in sorted(left):
            _end_trial(reservation, found)
        found = shown() if left else found
        if not (chosen := [name for name in names if name in found and _is_testable(found[name])]):
            return
        self._has_reserved = True
        client.call(
            *("scontrol", "create", "reservation", f"ReservationName={self.reservation}"),
            *("StartTime=now", "Duration=infinite", f"Users={getpass.getuser()}"),
            # FLEX lets its jobs take healthy partners from outside.
            *("Flags=MAINT,IGNORE_JOBS,FLEX", f"Nodes={','.join(chosen)}"),
        )
        found = shown()
        for name in chosen:
            if found[name].is_drained_by_us and self.reservation in found[name].reservations:
                _update(name, "State=UNDRAIN")
                self.admitted.add(name)

    def shut(self) -> None:
        if self._has_reserved and self.reservation in inventory.active_reservations():
            _end_trial(self.reservation, shown())
        self._has_reserved = False
        self.admitted.clear()


def _is_testable(found: Shown) -> bool:
    standing, node = found.standing, found.node
    in_use = node.is_busy or node.state.startswith("draining")
    free = not (in_use or node.is_dead) and all(map(_is_ours, found.reservations))
    return bool(standing.mark) and not standing.held and free


def _end_trial(reservation: str, found: Mapping[str, Shown]) -> None:
    for name, each in found.items():
        if reservation in each.reservations and not (each.node.is_drained or each.standing.held):
            if each.record:
                _drain(name, each.record)
            else:  # someone has replaced its comment, so no test could clear it
                _update(
                    name, "State=DRAIN", "Reason=meshproof: it had failed, and the record is gone"
                )
    client.call("scontrol", "delete", f"ReservationName={reservation}")

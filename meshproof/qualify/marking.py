"""Reads and writes the marks of `--quarantine` around a run."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping

from meshproof.analysis.findings import findings_of
from meshproof.analysis.fleet import quarantine
from meshproof.analysis.fleet.labels import Label
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.core.errors import LaunchError
from meshproof.core.records import QuarantineApplied
from meshproof.core.results import Results
from meshproof.core.text import one_line
from meshproof.launchers.interface import Marks, Outage

_MOST_ERRORS = 3


class Marking:
    def __init__(self, marks: Marks, most: int | None) -> None:
        self._marks, self._most = marks, most
        self._before: Mapping[str, Standing] = {}

    def begin(self, may_change: bool) -> dict[str, Label]:
        """The marks that are there. Raises LaunchError."""
        if may_change:
            self._marks.require_rights()
        self._before = self._marks.read()
        return quarantine.marks(self._before)

    @contextlib.contextmanager
    def admitted(self, names: Collection[str], warn: Callable[[str], None]) -> Iterator[None]:
        """For the time in which these nodes are tested."""
        try:
            self._marks.admit([name for name in quarantine.marks(self._before) if name in names])
            yield
        finally:
            try:
                self._marks.shut()
            except LaunchError as error:
                warn(f"{error}. Work still keeps off the nodes in quarantine.")

    def apply(
        self, results: Results, members: Collection[str], known: Collection[str]
    ) -> QuarantineApplied:
        """The nodes that are `known` from earlier runs belong to the fleet too."""
        listed = [node.name for node in results.nodes]
        try:
            now = self._marks.read()
        except LaunchError as error:
            kept = tuple(filter(quarantine.marks(self._before).__contains__, listed))
            return QuarantineApplied(kept=kept, remarks=(f"no quarantine was changed: {error}",))
        gravest_last = (each for each in findings_of(results)[::-1] if each.level.is_failure)
        reasons = {name: str(each) for each in gravest_last for name in each.nodes}
        fleet = now.keys() & {*listed, *known}
        decision = quarantine.decide(
            results, members, fleet, self._before, now, self._most, reasons
        )
        done, errors = [], []
        # Lifts come first, and one that fails ends it, since the limit has counted on them.
        for name, mark in (dict.fromkeys(decision.lift) | decision.mark).items():
            try:
                self._marks.write(name, now[name], mark)
                done.append(name)
            except LaunchError as error:
                what = "could not be quarantined" if mark else "could not leave quarantine"
                errors.append(one_line(f"{name} {what}: {error}", 300))
                if isinstance(error, Outage) or not mark:
                    break
        had = quarantine.marks(now)
        lifted = tuple(name for name in done if name not in decision.mark)
        return QuarantineApplied(
            marked=tuple(name for name in done if name not in had),
            lifted=lifted,
            kept=tuple(name for name in listed if name in had and name not in lifted),
            remarks=(*errors[:_MOST_ERRORS], *decision.remarks),
        )

"""What a case finds on one rank.

A mismatch is noted, not raised: a rank that left would keep the others waiting in a collective.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from meshproof.core import stragglers
from meshproof.core.measurements import (
    BadPaths,
    Curve,
    Finding,
    Measurements,
    Reading,
    Recurrence,
    Steps,
)
from meshproof.core.module_errors import ModuleErrors
from meshproof.core.records import ErrorStats, InjectedFault, Location
from meshproof.core.votes import Ballot

NO_NUMBER = 1e30  # stands for NaN and infinity in records, which are JSON


@dataclass(frozen=True)
class Mismatch:
    position: int  # among this case's comparisons, which all ranks make in one order
    message: str
    hint: str = ""
    own: bool = False  # it came about with no communication
    location: Location | None = None
    order: int = 0  # of that location in its step's execution, which settles equal positions
    recurrence: Recurrence | None = None


@dataclass(frozen=True)
class KnownFault:
    """A fault of torch's own that this case is expected to meet."""

    name: str
    symptom: str  # a regular expression that every mismatch or exception must hold

    def explains(self, messages: Sequence[str], hints: Sequence[str] = ()) -> bool:
        both = itertools.zip_longest(messages, hints)
        texts = [": ".join(filter(None, each)) for each in both]
        return bool(texts) and all(re.search(self.symptom, text) for text in texts)


class Evidence:
    """The `evidence` fixture. `require` and `note` are public, and the rest serves the suite."""

    def __init__(self, step: Callable[[], None] = lambda: None) -> None:
        self.step = step  # starts the case's clock again, in a case whose length follows the world
        self.tally: ErrorStats | None = None
        self.mismatches: list[Mismatch] = []
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self.known_fault: KnownFault | None = None
        self.injected: InjectedFault | None = None  # in a selftest
        self.facts: dict[str, str] = {}
        self.figures: dict[str, float] = {}
        self.paths: list[BadPaths] = []
        self.findings: list[Finding] = []
        self.ballot: Ballot | None = None
        self.curve: Curve | None = None
        self.steps: Steps | None = None
        self.modules: ModuleErrors | None = None
        self.links: tuple[float, ...] = ()
        self._slow_below, self._if_slow, self._like = 0.0, "", ""
        self._position = 0

    def require(
        self,
        holds: bool,
        message: str,
        hint: str = "",
        *,
        own: bool = False,
        location: Location | None = None,
        recurrence: Recurrence | None = None,
    ) -> bool:
        """Like `assert`, but the check goes on and fails when it ends."""
        if isinstance(holds, str):
            raise TypeError("evidence.require takes the condition first, and then the message")
        self._position += 1
        if not holds:
            found = Mismatch(self._position, message, hint, own, location, recurrence=recurrence)
            self.mismatches.append(found)
        return holds

    @property
    def position(self) -> int:
        """Of the latest comparison."""
        return self._position

    def pass_over(self) -> None:
        """Stand in for a comparison that only other ranks make, so that positions stay in step."""
        self._position += 1

    def count(self, tally: ErrorStats) -> None:
        """Add to what was compared. From then on, the case fails if the world compares nothing."""
        self.tally = self.tally + tally if self.tally else tally

    def note(self, text: str) -> None:
        """Say something in the reports, whatever the result."""
        self.notes.append(text)

    def caveat(self, text: str) -> None:
        """Say in the verdict line what a pass of this case does not show."""
        self.caveats.append(text)

    def report(self, finding: Finding) -> None:
        """A fatal one fails the case and this rank's node. Any other is a caveat of the node."""
        self.findings.append(finding)
        if finding.fatal:
            self.require(False, str(finding), own=True)
        else:
            self.note(str(finding))

    def compare_speed(
        self, name: str, metric: float, slow_below: float, if_slow: str = "", like: str = ""
    ) -> None:
        """It is later held against those of the same model, and with the same `like`."""
        self.figures[name] = stragglers.rounded(metric)
        self._slow_below, self._if_slow, self._like = slow_below, if_slow, like

    def measures(self, rank: int, model: str) -> Measurements | None:
        peers: dict[BadPaths, set[int]] = {}
        for bad in self.paths:
            peers.setdefault(replace(bad, peers=()), set()).update(bad.peers)
        paths = tuple(replace(bad, peers=tuple(sorted(each))) for bad, each in peers.items())
        like = model + self._like if self._slow_below else ""
        judged = (self._slow_below, like, self._if_slow, tuple(self.findings))
        reading = Reading(rank, self.figures, self.facts, paths, *judged, self.ballot)
        readings = (reading,) if reading != Reading(rank) else ()
        caveats = tuple(dict.fromkeys(self.caveats))
        measured = Measurements(readings, self.curve, self.links, caveats, self.modules, self.steps)
        return measured if readings or self.curve or self.caveats or self.modules else None

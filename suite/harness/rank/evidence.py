"""What a case finds on one rank.

A mismatch is noted, not raised: a rank that left would keep the others waiting in a collective.
"""

import re
from dataclasses import dataclass

from meshproof.records import Tally


@dataclass(frozen=True)
class Mismatch:
    position: int  # among this case's comparisons, which all ranks make in one order
    message: str
    hint: str = ""


@dataclass(frozen=True)
class KnownFault:
    """A fault of torch's own that this case is expected to meet."""

    name: str
    symptom: str  # a regular expression that every mismatch or exception must hold

    def explains(self, messages: list[str]) -> bool:
        return bool(messages) and all(re.search(self.symptom, message) for message in messages)


class Evidence:
    def __init__(self) -> None:
        self.tally: Tally | None = None
        self.mismatches: list[Mismatch] = []
        self.notes: list[str] = []
        self.known_fault: KnownFault | None = None
        self._position = 0

    def require(self, holds: bool, message: str, hint: str = "") -> bool:
        """Like `assert`, but the check goes on and fails when it ends."""
        self._position += 1
        if not holds:
            self.mismatches.append(Mismatch(self._position, message, hint))
        return holds

    def pass_over(self) -> None:
        """Stand in for a comparison that only other ranks make, so that positions stay in step."""
        self._position += 1

    def count(self, tally: Tally) -> None:
        """Add to what was compared. From then on, the case fails if the world compares nothing."""
        self.tally = self.tally + tally if self.tally else tally

    def note(self, text: str) -> None:
        """Say something in the reports, whatever the result."""
        self.notes.append(text)

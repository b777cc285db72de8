"""One thing that is wrong, and what to do about it."""

from dataclasses import dataclass
from enum import Enum

from meshproof.core.observations import Observation
from meshproof.core.text import one_line


class Level(str, Enum):
    """The gravest first."""

    FAULT = "fault"  # of a part, on evidence of its own
    SUSPECT = "suspect"  # its next step settles which part it is
    NO_PART = "no_part"  # a failure that singles out no hardware
    UNTESTED = "untested"
    WARNING = "warning"  # it fails nothing

    @property
    def is_failure(self) -> bool:
        return self not in (Level.UNTESTED, Level.WARNING)


@dataclass(frozen=True)
class Finding:
    level: Level
    part: str
    what: str  # is wrong with it, and how often
    step: str  # to take next, in whole sentences
    evidence: str = ""  # the raw numbers, unless `what` has them
    nodes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()  # of the part, if that is a device
    cases: tuple[str, ...] = ()
    seen: Observation | None = None

    @property
    def problem(self) -> str:
        """`what`, as the end of a sentence."""
        what = one_line(self.what, 500)
        return what if what.endswith((".", "?", "!")) else f"{what}."

    def __str__(self) -> str:
        return one_line(f"{self.part}: {self.problem} {self.step}", 1400)

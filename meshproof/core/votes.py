"""What a vote on silent data corruption leaves in the records."""

from dataclasses import dataclass
from enum import Enum


class Standing(str, Enum):
    """How a rank's digest fared in its own world."""

    AGREED = "agreed"
    ALONE = "alone"  # it had no peer, and agreed with its own repeat
    OUTVOTED = "outvoted"
    UNDECIDED = "undecided"  # its peers disagree, and nothing says which are right
    UNSTEADY = "unsteady"  # its own repeats disagree, whatever its peers say
    WRONG = "wrong"  # by the host's answer, and so is any rank with this digest


@dataclass(frozen=True)
class Ballot:
    """One rank's result of one case."""

    key: str  # of the work and the peer group: healthy ranks with one key have one digest
    digest: str
    standing: Standing = Standing.AGREED
    reproducer: str = ""  # a script, if it differed from others


# For each key, how many devices gave each digest.
Tally = dict[str, dict[str, int]]
# And of which nodes they are, so that one which is tested again does not vote twice.
Voters = dict[str, dict[str, dict[str, int]]]

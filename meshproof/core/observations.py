"""What was seen of a suspect, in fields, so that reports can put it in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from meshproof.core.measurements import Recurrence
from meshproof.core.records import Location


class FailureMode(str, Enum):
    """Of one part's failures, the one that comes first here says the most."""

    WRONG_RESULT = "wrong_result"  # of the device's own, with no communication
    HEALTH = "health"  # by its driver
    CLUSTER = "cluster"  # by the cluster, before any test
    LOST = "lost"
    WRONG_DATA = "wrong_data"
    UNREACHABLE = "unreachable"
    LIBRARY_ERROR = "library_error"  # NCCL or CUDA named a link
    CRASH = "crash"  # or an exception
    HANG = "hang"
    FAILED_CHECK = "failed_check"
    SLOW = "slow"
    SLOW_DATA = "slow_data"
    EXPECTATION = "expectation"
    TIED_VOTE = "tied_vote"
    FAILS_WITH_PEERS = "fails_with_peers"  # whoever they are
    SAW_IT_FIRST = "saw_it_first"  # wrong values, which it may only have been sent
    UNEXPLAINED = "unexplained"


_PLACES = {mode: place for place, mode in enumerate(FailureMode)}


@dataclass(frozen=True)
class Observation:
    mode: FailureMode
    cases: tuple[str, ...] = ()  # the one that it was seen in, then others that the part failed
    text: str = ""  # the driver's, the error's or the measurement's own words
    node: str = ""  # with `local_rank`, if it is of one device
    local_rank: int | None = None
    location: Location | None = None
    recurrence: Recurrence | None = None
    seed: int | None = None
    metric: str = ""  # in which it was slow
    limit: float | None = None  # the least value of that which is not slow
    permanent: bool = False  # the driver says that no reset mends it

    @property
    def order(self) -> tuple[int, bool]:
        """The gravest first. Among equals, one that names the operation says more."""
        return _PLACES[self.mode], not self.location


def gravest(of_one_part: Sequence[Observation]) -> Observation:
    """With the cases of them all."""
    ordered = sorted(of_one_part, key=lambda seen: seen.order)
    return replace(ordered[0], cases=tuple(dict.fromkeys(c for s in ordered for c in s.cases)))

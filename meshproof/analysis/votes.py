"""Judges the vote on silent data corruption, in one world or with the digests of others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis.metrics import readings
from meshproof.core.records import CaseEnded
from meshproof.core.results import Case, NodeVerdict, Rank, Reproducer, Results, Status
from meshproof.core.text import counted, name_ranks, one_line
from meshproof.core.votes import Ballot, Standing, Tally

NO_PEER = "a device had no peer to vote with, and was held only against its own repeats"

OF_OWN_EVIDENCE = (Standing.UNSTEADY, Standing.WRONG)  # which no wider vote overrules

_LOST = (Standing.OUTVOTED, Standing.UNSTEADY, Standing.WRONG)
_BAD = (NodeVerdict.FAILED, NodeVerdict.SUSPECT)
_MOST_REPRODUCERS = 4  # of one case


def ballots(parts: Iterable[CaseEnded]) -> dict[int, Ballot]:
    """Of one repeat of one case, by rank."""
    return {reading.rank: reading.ballot for reading in readings(parts) if reading.ballot}


def first_ballots(parts: Iterable[CaseEnded]) -> Iterator[tuple[int, Ballot]]:
    """Of every case. Only the first repeat has a seed that other runs are sure to share."""
    first = readings(part for part in parts if not part.repeat)
    return ((reading.rank, reading.ballot) for reading in first if reading.ballot)


def tally(cast: Iterable[Ballot], stored: Tally) -> Tally:
    """A digest that the host's answer showed to be wrong has no votes, however many gave it."""
    counts = defaultdict(Counter[str], {key: Counter(each) for key, each in stored.items()})
    every = list(cast)
    for ballot in every:
        counts[ballot.key][ballot.digest] += ballot.standing is not Standing.UNSTEADY
    for ballot in every:
        if ballot.standing is Standing.WRONG:
            counts[ballot.key][ballot.digest] = 0
    return {key: dict(each) for key, each in counts.items()}


def stored_in(*earlier: Results | None) -> Tally:
    """The digests of the nodes that are not known to be bad. A node counts once."""
    by_node: dict[str, list[Rank]] = {}
    for results in filter(None, earlier):
        bad = {node.name for node in results.nodes if node.verdict in _BAD}
        by_node |= {name: [] for name in (rank.node for rank in results.ranks)}
        for rank in results.ranks:
            by_node[rank.node] += [rank] * (rank.node not in bad)
    ranks = (rank for each in by_node.values() for rank in each)
    return tally((Ballot(*each) for rank in ranks for each in rank.digests.items()), {})


def standing_in(counts: Tally, ballot: Ballot) -> Standing:
    """Among all who voted. Faults do not agree by chance, so the largest side is right."""
    digests = counts.get(ballot.key, {})
    if ballot.standing in OF_OWN_EVIDENCE or ballot.digest not in digests:
        return ballot.standing
    own, most = digests[ballot.digest], max(digests.values())
    if own < most or not own:
        return Standing.OUTVOTED
    if sum(votes == most for votes in digests.values()) > 1:
        return Standing.UNDECIDED
    if ballot.standing is Standing.ALONE and own == 1:
        return Standing.ALONE
    return Standing.AGREED


def with_votes(case: Case, parts: Sequence[CaseEnded], counts: Tally) -> Case:
    """`counts` holds this world's own digests too, or is empty if it has voted by itself."""
    cast = ballots(parts)
    if not cast or case.status not in (Status.PASSED, Status.FAILED):
        return case
    standings = {rank: standing_in(counts, ballot) for rank, ballot in cast.items()}
    # A rank may also have failed for what its driver said meanwhile.
    others = {
        rank for rank in case.culprits if rank not in cast or _has_passed(cast[rank].standing)
    }
    lost = sorted(rank for rank, standing in standings.items() if standing in _LOST)
    disputed = sorted(rank for rank, each in standings.items() if each is Standing.UNDECIDED)
    if not lost and not disputed:
        return case
    # Of two sides that each wrote a script, only the losers' has the right digest to expect.
    scripts = (Reproducer(rank, cast[rank].reproducer) for rank in lost or disputed)
    case = replace(
        case,
        status=Status.FAILED,
        seed=parts[0].seed,
        culprits=tuple(sorted({*lost, *others})),
        disputed=tuple(disputed),
        reproducers=tuple(each for each in scripts if each.script)[:_MOST_REPRODUCERS],
    )
    if all(standings[rank] is ballot.standing for rank, ballot in cast.items()):
        return case
    return replace(case, message=one_line(_overruled(case, cast[(lost or disputed)[0]], counts)))


def _has_passed(standing: Standing) -> bool:
    return standing in (Standing.AGREED, Standing.ALONE)


def _overruled(case: Case, ballot: Ballot, counts: Tally) -> str:
    """The world may have found the operation, even where it could not say who was right."""
    digests, at = counts.get(ballot.key, {}), case.location
    what = f"{at.operation} ({at.precision})" if at else "the vote's work"
    most = max((votes for each, votes in digests.items() if each != ballot.digest), default=0)
    hint = "" if at else "; run it beside a like node to find the operation"
    ranks = name_ranks(case.culprits or case.disputed)
    tie = "" if case.culprits else ", and no majority says which is right"
    peers = f"{counted(most, 'like device')} here and in other jobs"
    return f"{what} gave other bits than on {peers}{tie}{hint} ({ranks})"


def digests_by_rank(parts: Iterable[CaseEnded], counts: Tally) -> Mapping[int, dict[str, str]]:
    """Those that later runs may hold their devices against."""
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for rank, ballot in first_ballots(parts):
        if _has_passed(standing_in(counts, ballot)):
            found[rank][ballot.key] = ballot.digest
    return found


def caveats(parts: Iterable[CaseEnded], counts: Tally) -> Iterator[str]:
    if any(standing_in(counts, ballot) is Standing.ALONE for _, ballot in first_ballots(parts)):
        yield NO_PEER

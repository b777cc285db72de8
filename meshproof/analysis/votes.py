"""Judges the vote on silent data corruption, in one world or with the digests of others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis.metrics import readings
from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import CaseEnded
from meshproof.core.results import Case, Reproducer, Results, Status
from meshproof.core.text import counted, name_ranks, one_line
from meshproof.core.votes import Ballot, Standing, Tally, Voters

NO_PEER = "a device had no peer to vote with, and was held only against its own repeats"

_OF_OWN_EVIDENCE = (Standing.UNSTEADY, Standing.WRONG)  # which no wider vote overrules

_LOST = (Standing.OUTVOTED, Standing.UNSTEADY, Standing.WRONG)
_MOST_REPRODUCERS = 4  # of one case

Device = tuple[str, int]  # a node's name, and a local rank


def ballots(parts: Iterable[CaseEnded]) -> dict[int, Ballot]:
    """Of one repeat of one case, by rank."""
    return {reading.rank: reading.ballot for reading in readings(parts) if reading.ballot}


def first_ballots(parts: Iterable[CaseEnded]) -> Iterator[tuple[int, Ballot]]:
    """Of every case. Only the first repeat has a seed that other runs are sure to share."""
    first = readings(part for part in parts if not part.repeat)
    return ((reading.rank, reading.ballot) for reading in first if reading.ballot)


def cast_in(record_set: RecordSet) -> Iterator[tuple[Device, Ballot]]:
    names, size = record_set.node_names(), record_set.ranks_per_node()
    for rank, ballot in first_ballots(part for _, part in record_set.every(CaseEnded)):
        if 0 <= rank < size * len(names):
            yield (names[rank // size], rank % size), ballot


def tally(cast: Iterable[tuple[Device, Ballot]], stored: Voters) -> Tally:
    """A device votes once for a digest, however often it gave it.

    One that the host's answer showed to be wrong has no votes, however many devices gave it.
    """
    devices: dict[tuple[str, str], set[Device]] = defaultdict(set)
    for key, digests in stored.items():
        for digest, nodes in digests.items():
            devices[key, digest] = {
                (node, n) for node, count in nodes.items() for n in range(count)
            }
    refuted = set()
    for device, ballot in cast:
        devices[ballot.key, ballot.digest] |= (
            set() if ballot.standing is Standing.UNSTEADY else {device}
        )
        if ballot.standing is Standing.WRONG:
            refuted.add((ballot.key, ballot.digest))
    counts: Tally = defaultdict(dict)
    for (key, digest), voters in devices.items():
        counts[key][digest] = 0 if (key, digest) in refuted else len(voters)
    return dict(counts)


def stored_in(*earlier: Results | None) -> Voters:
    """The digests of the nodes that are not known to be bad."""
    voters: Voters = {}
    for results in filter(None, earlier):
        bad = {node.name for node in results.nodes if node.verdict.is_bad}
        ranks = (rank for rank in results.ranks if rank.node not in bad)
        given = Counter((*each, rank.node) for rank in ranks for each in rank.digests.items())
        for (key, digest, node), count in given.items():
            voters.setdefault(key, {}).setdefault(digest, {})[node] = count
    return voters


def standing_in(counts: Tally, ballot: Ballot) -> Standing:
    """Among all who voted. Faults do not agree by chance, so the largest side is right."""
    digests = counts.get(ballot.key, {})
    if ballot.standing in _OF_OWN_EVIDENCE or ballot.digest not in digests:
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

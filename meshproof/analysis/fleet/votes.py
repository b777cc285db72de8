"""Holds the vote on silent data corruption over the whole fleet, which may overrule a group's."""

from collections.abc import Sequence

from meshproof.analysis import votes
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import RUNNER, CaseEnded, StoredDigests
from meshproof.core.votes import Ballot


def with_fleet_vote(runs: Sequence[GroupRun], of_runner: RecordSet) -> list[GroupRun]:
    """A device has one vote, however many rounds it was tested in."""
    cast = {run: _ballots(run) for run in runs}
    distinct = {
        (device, ballot.key, ballot.digest, ballot.standing in votes.OF_OWN_EVIDENCE): ballot
        for ballots in cast.values()
        for device, ballot in ballots
    }
    stored = of_runner.first(StoredDigests, RUNNER) or StoredDigests({})
    tally = votes.tally(distinct.values(), stored.tally)
    return [
        GroupRun.of(run.finished, run.record_set, tally)
        if any(votes.standing_in(tally, each) is not each.standing for _, each in ballots)
        else run
        for run, ballots in cast.items()
    ]


def _ballots(run: GroupRun) -> list[tuple[tuple[str, int], Ballot]]:
    names, size = run.record_set.node_names(), run.record_set.ranks_per_node()
    cast = votes.first_ballots(part for _, part in run.record_set.every(CaseEnded))
    return [
        ((names[rank // size], rank % size), ballot)
        for rank, ballot in cast
        if 0 <= rank < size * len(names)
    ]

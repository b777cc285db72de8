"""Holds the vote on silent data corruption over the whole fleet, which may overrule a group's."""

from collections.abc import Sequence

from meshproof.analysis import votes
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import RUNNER, StoredDigests


def with_fleet_vote(runs: Sequence[GroupRun], of_runner: RecordSet) -> list[GroupRun]:
    cast = {run: list(votes.cast_in(run.record_set)) for run in runs}
    stored = of_runner.first(StoredDigests, RUNNER) or StoredDigests({})
    tally = votes.tally((each for ballots in cast.values() for each in ballots), stored.voters)
    return [
        GroupRun.of(run.finished, run.record_set, tally)
        if any(votes.standing_in(tally, each) is not each.standing for _, each in ballots)
        else run
        for run, ballots in cast.items()
    ]

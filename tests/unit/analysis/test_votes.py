from hypothesis import given
from hypothesis import strategies as st

from meshproof.analysis.votes import standing_in, tally
from meshproof.core.votes import Ballot, Standing


def standings(*cast, stored=None):
    counts = tally([((f"node{n}", 0), each) for n, each in enumerate(cast)], stored or {})
    return [standing_in(counts, each) for each in cast]


def ballot(digest, standing=Standing.AGREED, key="like"):
    return Ballot(key, digest, standing)


def test_two_bad_devices_that_outvoted_a_good_one_lose_in_the_fleet():
    group = (ballot("bad"), ballot("bad"), ballot("good", Standing.OUTVOTED))
    found = standings(*group, ballot("good"), ballot("good"))
    assert found == [Standing.OUTVOTED] * 2 + [Standing.AGREED] * 3


def test_groups_that_each_agree_but_not_with_each_other_are_undecided():
    assert set(standings(*map(ballot, "aabb"))) == {Standing.UNDECIDED}


def test_a_digest_that_the_host_refuted_loses_however_many_gave_it():
    found = standings(ballot("bad", Standing.WRONG), *map(ballot, ["good", "bad", "bad"]))
    assert found == [Standing.WRONG, Standing.AGREED, Standing.OUTVOTED, Standing.OUTVOTED]


def test_a_flaky_device_is_not_cleared_by_the_run_that_went_well():
    found = standings(ballot("good", Standing.UNSTEADY), ballot("good"), ballot("good"))
    assert found == [Standing.UNSTEADY, Standing.AGREED, Standing.AGREED]


def test_only_like_devices_serve_a_lone_one():
    lone = ballot("a", Standing.ALONE)
    assert standings(lone, stored={"unlike": {"b": {"old": 8}}}) == [Standing.ALONE]
    assert standings(lone, stored={"like": {"a": {"old": 1}}}) == [Standing.AGREED]
    assert standings(lone, stored={"like": {"b": {"old": 1}}}) == [Standing.UNDECIDED]
    assert standings(lone, stored={"like": {"b": {"old": 2}}}) == [Standing.OUTVOTED]


def test_a_device_does_not_gain_a_vote_from_its_own_past():
    past = {"like": {"a": {"node0": 1}}}
    assert standings(ballot("a", Standing.ALONE), stored=past) == [Standing.ALONE]
    pair = (ballot("a", Standing.UNDECIDED), ballot("b", Standing.UNDECIDED))
    assert standings(*pair, stored=past) == [Standing.UNDECIDED] * 2


@given(st.lists(st.sampled_from("abcdef"), max_size=12), st.integers(1, 5))
def test_the_healthy_win_whenever_they_outnumber_each_fault(bad, more):
    healthy = max(map(bad.count, bad), default=0) + more
    found = standings(*map(ballot, [*bad, *["good"] * healthy]))
    assert found == [Standing.OUTVOTED] * len(bad) + [Standing.AGREED] * healthy

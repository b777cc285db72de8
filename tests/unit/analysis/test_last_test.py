from dataclasses import replace

from benchmarks.simulation import Fleet, members
from meshproof.analysis.last_test import last_tested
from meshproof.core.times import unix_time


def test_a_date_from_a_clock_that_was_ahead_does_not_count():
    results = replace(Fleet(members(2), {}).qualify(), started="2026-03-02T00:00:00+00:00")
    node = replace(results.nodes[0], tested=results.started)
    assert last_tested(node, results) == unix_time(results.started) > 0
    assert last_tested(replace(node, tested="2999-01-01T00:00:00+00:00"), results) == 0

"""The figures of `throughput` belong to a world, and only a layer's to one device."""

from dataclasses import replace

import pytest

from meshproof.analysis.compare import compare
from meshproof.analysis.fleet.speeds import SpeedBaseline
from meshproof.core.measurements import (
    FORWARD,
    OF_WORLD,
    STEP_SPREAD,
    TOKENS,
    TRAINING_LOAD,
    Measurements,
    Reading,
    Steps,
)
from meshproof.core.records import End
from meshproof.reports import html, metrics
from tests.streams import aggregate_streams, case_records, opening
from tests.synthetic import healthy

COMPUTE, TRAIN = "throughput::test_compute", "throughput::test_tokens"
RUN = healthy(4, 2)


def with_figures(results, figures, load="", only=range(8), **changes):
    ranks = (
        replace(r, figures=r.figures | figures, facts=r.facts | {TRAINING_LOAD: load}, **changes)
        if r.rank in only
        else r
        for r in results.ranks
    )
    return replace(results, ranks=tuple(ranks))


def regressions(old, new):
    return [change.subject for change in compare(old, new).changes if change.regression]


def run_of(expect, forward=(500,) * 3, repeats=({TOKENS: 100},)):
    """Three nodes of one rank. Each rank's own clock gives it a slightly different figure."""
    streams = {}
    for node in range(3):
        started, *records = opening(node, 3, [COMPUTE, TRAIN], 1)
        layer = Measurements((Reading(node, {FORWARD: forward[node]}, slow_below=0.75),))
        records += case_records(node, COMPUTE, (), 1, measures=layer)
        for repeat, figures in enumerate(repeats):
            own = Reading(node, {name: value + node for name, value in figures.items()})
            measures = Measurements((own,), steps=None if node else Steps((1.0 + repeat,)))
            records += case_records(node, TRAIN, (), 1, measures=measures, repeat=repeat)
        streams[node] = [replace(started, expect=(expect,)), *records, End(repeats=len(repeats))]
    return aggregate_streams(streams)


def test_a_missed_speed_names_no_rank():
    results = run_of("tokens_per_second>=101")
    assert (results.cases[-1].status.value, results.cases[-1].culprits) == ("failed", ())
    assert {node.verdict.value for node in results.nodes} == {"suspect"}


def test_a_straggler_explains_the_speed_that_its_world_missed():
    results = run_of("tokens_per_second>=200", forward=(500, 250, 500))
    assert [case.culprits for case in results.cases] == [(1,), (), ()]
    assert [node.verdict.value for node in results.nodes] == ["untested", "failed", "untested"]


@pytest.mark.parametrize(("limit", "verdict"), [(20, "fail"), (40, "pass")])
def test_of_several_repeats_the_widest_spread_and_the_slowest_steps_count(limit, verdict):
    results = run_of(f"step_spread<={limit}", repeats=[{STEP_SPREAD: n} for n in (2, 30, 3)])
    assert (results.verdict.value, results.ranks[0].figures[STEP_SPREAD]) == (verdict, 30)
    assert results.steps == Steps((3.0,))


@pytest.mark.parametrize(("spread", "worse"), [(0, False), (12, False), (40, True)])
def test_the_spread_regresses_by_points_and_never_on_cpus(spread, worse):
    new = with_figures(RUN, {STEP_SPREAD: spread})
    assert regressions(RUN, new) == ["spread of step times"] * worse
    assert not regressions(*(with_figures(run, {}, device="cpu") for run in (RUN, new)))


def test_only_the_same_training_is_compared():
    small = with_figures(RUN, {}, "dp2")
    assert regressions(small, with_figures(RUN, {TOKENS: 9}, "dp2")) == ["training speed"]
    (told,) = compare(small, with_figures(RUN, {TOKENS: 9}, "dp64")).changes
    assert (told.old, told.new, told.regression) == ("dp2", "dp64", False)
    mixed = with_figures(small, {TOKENS: 9}, "dp3", only=range(2))
    assert not regressions(small, with_figures(mixed, {TOKENS: 9}, "dp5", only=range(2, 5)))


def test_a_fleet_holds_a_node_to_its_layers_speed_and_not_to_its_groups():
    slow = with_figures(RUN, dict.fromkeys((*OF_WORLD, FORWARD), 1.0)).ranks[:2]
    assert list(SpeedBaseline(RUN.ranks).shortfalls(slow)) == [FORWARD]


def test_prometheus_gets_shares_as_ratios():
    text = metrics.render(with_figures(RUN, {STEP_SPREAD: 1.5, TOKENS: 12.5}))
    values = {line.partition("{")[0]: line.split()[-1] for line in text.splitlines()}
    assert values["meshproof_device_step_spread_ratio"] == "0.015"
    assert values["meshproof_device_tokens_per_second"] == "12.5"


@pytest.mark.parametrize(
    ("steps", "lines"),
    [
        (Steps((0.2, 0.3), (0.1,), (5.0, 4.0)), 3),
        (Steps((0.0,), losses=(float("nan"),)), 1),
        (Steps(()), 0),
    ],
)
def test_the_report_plots_the_steps_that_it_can(steps, lines):
    page = html.render(replace(RUN, curves=(), steps=steps))
    assert page.count('<g class="series') == lines

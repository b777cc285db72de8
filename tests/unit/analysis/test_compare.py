import json
from dataclasses import replace

import pytest

from meshproof.analysis.baseline import verdict_of, with_comparison
from meshproof.analysis.compare import compare
from meshproof.core import measurements
from meshproof.core.errors import UsageError
from meshproof.core.records import RUNNER, End, RankStatus, RunStarted
from meshproof.core.results import NodeVerdict, Status, Verdict
from meshproof.store import results_file
from meshproof.store.baseline import load_baseline
from tests.streams import aggregate_streams, on_ranks, whole_run
from tests.support import meshproof
from tests.synthetic import as_fleet, faulty, healthy, with_case

OLD = healthy(3, 2)
NEVER_STARTED = aggregate_streams({RUNNER: [RunStarted("0.1.0", "k8s", 2, 1.7e9), End("no image")]})
CUT_SHORT = replace(OLD, verdict=Verdict.INCOMPLETE, problems=("evicted",), reason="evicted")
ALL_SKIPPED = aggregate_streams(whole_run({"a::b": on_ranks(range(4), RankStatus.SKIPPED)}))


def regressions(old, new):
    return [change.subject for change in compare(old, new).changes if change.regression]


def with_ranks(results, change):
    return replace(results, ranks=tuple(replace(rank, **change(rank)) for rank in results.ranks))


def scaled(results, name, factor):
    return with_ranks(results, lambda r: {"figures": r.figures | {name: r.figures[name] * factor}})


@pytest.mark.parametrize("noise", range(1, 11))
@pytest.mark.parametrize("form", [lambda results: results, as_fleet], ids=["run", "qualify"])
def test_healthy_runs_on_other_nodes_show_no_change(noise, form):
    compared = compare(form(OLD), form(healthy(3, 2, "other", noise)))
    assert (compared.changes, compared.obstacle) == ((), "")


@pytest.mark.parametrize(
    ("was", "now", "verdict"),
    [
        *(("passed", now, "fail") for now in ("failed", "error", "skipped", "known")),
        *(("known", "failed", "fail"), ("skipped", "error", "fail")),
        *(("failed", "passed", "pass"), ("failed", "error", "pass"), ("known", "skipped", "pass")),
        ("passed", "not_run", "incomplete"),
    ],
)
def test_a_change_of_status(was, now, verdict):
    compared = compare(*(with_case(OLD, 5, status=Status(each)) for each in (was, now)))
    assert [(change.old, change.new) for change in compared.changes] == [(was, now)]
    assert verdict_of(compared) == verdict


def test_a_case_that_vanishes_is_a_regression_and_a_new_one_only_if_it_fails():
    fewer, first = replace(OLD, cases=OLD.cases[1:]), OLD.cases[0].id
    assert regressions(OLD, fewer) == [first]
    assert regressions(fewer, OLD) == []
    assert regressions(fewer, with_case(OLD, 0, status=Status.FAILED)) == [first]


def test_an_error_that_grows_tenfold_is_a_regression_unless_the_data_changed():
    grown = with_case(OLD, 0, error=2e-5)
    assert regressions(OLD, grown) == [f"error of {OLD.cases[0].id}"]
    assert regressions(OLD, replace(grown, seed=1)) == regressions(grown, OLD) == []
    assert not compare(with_case(OLD, 0, error=0.0), with_case(OLD, 0, error=1e-6)).changes


@pytest.mark.parametrize("name", measurements.METRICS)
def test_a_quarter_less_speed_on_accelerators_is_a_regression(name):
    assert regressions(OLD, scaled(OLD, name, 0.75)) == [measurements.METRICS[name].title]
    (gain,) = compare(OLD, scaled(OLD, name, 1.5)).changes
    assert not gain.regression


def test_on_cpus_only_a_collapse_is_a_regression():
    cpus = with_ranks(OLD, lambda _: {"device": "cpu"})
    assert not regressions(cpus, scaled(cpus, measurements.BUS, 0.1))
    assert regressions(cpus, scaled(cpus, measurements.BUS, 0.001))
    assert regressions(cpus, scaled(cpus, measurements.RDMA_RATE, 0.5))  # read, not measured


def test_curves_are_compared_at_the_sizes_that_both_runs_sent():
    curves = [replace(c, sizes=c.sizes[:-3], bandwidths=c.bandwidths[:-3]) for c in OLD.curves]
    smaller = replace(scaled(OLD, measurements.BUS, 0.5), curves=tuple(curves))
    (told,) = compare(OLD, smaller).changes
    assert ("not compared" in told.subject, told.regression) == (True, False)
    curves[0] = replace(curves[0], bandwidths=tuple(b / 2 for b in curves[0].bandwidths))
    slower = replace(smaller, curves=tuple(curves))
    assert regressions(OLD, slower) == ["peak bus bandwidth of all_reduce within nodes"]


def test_an_upgrade_is_listed_and_is_no_regression():
    upgraded = with_ranks(OLD, lambda rank: {"facts": rank.facts | {"driver": "590.1"}})
    (change,) = compare(OLD, upgraded).changes
    assert (change.subject, change.old, change.new) == ("driver", "580.65", "590.1")
    assert not change.regression


@pytest.mark.parametrize(
    "other",
    [
        *(NEVER_STARTED, CUT_SHORT, healthy(2, 2), as_fleet(OLD), replace(OLD, selftest=True)),
        with_ranks(OLD, lambda _: {"device": "cpu"}),
    ],
    ids=["never started", "cut short", "smaller", "fleet", "selftest", "cpu"],
)
def test_what_cannot_be_compared_is_never_a_pass(other):
    for pair in ((OLD, other), (other, OLD)):
        assert verdict_of(compare(*pair)) is Verdict.INCOMPLETE
    assert with_comparison(OLD, compare(other, OLD)).exit_code == 3


def test_a_run_that_skipped_everything_is_no_baseline_and_falls_short_of_one():
    passing = aggregate_streams(whole_run({"a::b": []}))
    for later in (ALL_SKIPPED, passing):
        assert verdict_of(compare(ALL_SKIPPED, later)) is Verdict.INCOMPLETE
    assert regressions(passing, ALL_SKIPPED) == ["a::b"]


def test_fleets_of_other_sizes_compare_and_a_node_that_now_fails_is_named():
    assert regressions(as_fleet(healthy(5, 2)), as_fleet(OLD)) == []
    nodes = (*OLD.nodes[:2], replace(OLD.nodes[2], verdict=NodeVerdict.FAILED))
    assert regressions(as_fleet(OLD), as_fleet(replace(OLD, nodes=nodes))) == ["nodes::gpu-002"]


def test_bus_bandwidth_across_nodes_is_not_held_against_a_world_of_another_size():
    halved = tuple(
        replace(curve, bandwidths=tuple(each / 2 for each in curve.bandwidths))
        for curve in OLD.curves
        if curve.across_nodes
    )
    slower = as_fleet(replace(scaled(OLD, measurements.BUS, 0.5), curves=halved))
    assert len(regressions(as_fleet(OLD), slower)) == 1 + len(halved)
    (change,) = compare(as_fleet(healthy(2, 2)), slower).changes
    assert (change.new, change.regression) == ("a world of 3 nodes", False)


def test_a_fleet_that_was_cut_short_cannot_be_compared_but_one_with_a_node_away_can():
    untested = tuple(replace(node, verdict=NodeVerdict.UNTESTED) for node in OLD.nodes)
    for changes, verdict in (
        ({"nodes": untested}, Verdict.INCOMPLETE),
        ({"signal": 15}, Verdict.INCOMPLETE),
        ({"nodes": (*OLD.nodes[:2], untested[2])}, Verdict.PASS),
    ):
        later = as_fleet(replace(CUT_SHORT, **changes))
        assert verdict_of(compare(as_fleet(OLD), later)) is verdict


def test_in_a_fleet_a_check_may_change_its_parameters_but_not_vanish():
    resized = with_case(OLD, 0, id="family0::test_parity[dp9]")
    assert regressions(as_fleet(OLD), as_fleet(resized)) == []
    assert len(regressions(as_fleet(OLD), as_fleet(replace(OLD, cases=OLD.cases[20:])))) == 20


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        (OLD, "100 of 100 cases passed; no regression since mp-gpu"),
        (scaled(OLD, measurements.RDMA_RATE, 2), "1 regression since mp-gpu; rate of the node's"),
        (CUT_SHORT, "cannot be compared with mp-gpu: the earlier run is incomplete (evicted)"),
    ],
    ids=["same", "worse", "cut short"],
)
def test_the_reason_says_how_the_comparison_went(old, reason):
    assert with_comparison(OLD, compare(old, OLD)).reason.startswith(reason)


def test_a_baseline_that_had_its_own_baseline_serves_again():
    assert not compare(with_comparison(OLD, compare(OLD, OLD)), OLD).changes


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("hello", "no meshproof record"),
        (results_file.render(CUT_SHORT), "is incomplete .evicted"),
        (results_file.render(ALL_SKIPPED), "has no result for any case"),
    ],
    ids=["no result", "cut short", "all skipped"],
)
def test_a_bad_baseline_is_refused(tmp_path, text, said):
    (tmp_path / "old.json").write_text(text)
    with pytest.raises(UsageError, match=f"--baseline.*{said}"):
        load_baseline(tmp_path / "old.json")


def test_the_command_exits_1_on_a_regression_and_prints_json(tmp_path):
    for name, results in (("old", OLD), ("new", faulty(OLD))):
        (tmp_path / name).write_text(results_file.render(results))
    ran = meshproof("compare", "old", "new", "--json", folder=tmp_path)
    printed = json.loads(ran.output)
    assert (ran.code, printed["verdict"]) == (1, "fail")
    assert [change["new"] for change in printed["changes"]] == ["failed", "skipped"]

import json
from dataclasses import replace

import pytest

from meshproof.analysis.baseline import (
    SAME_ENVIRONMENT,
    cells,
    change_line,
    verdict_of,
    with_comparison,
)
from meshproof.analysis.compare import compare
from meshproof.core import measurements
from meshproof.core.errors import UsageError
from meshproof.core.measurements import MATMUL
from meshproof.core.records import RUNNER, End, RankStatus, RunStarted
from meshproof.core.results import NodeVerdict, Status, Verdict
from meshproof.reports import comparison
from meshproof.store import results_file
from meshproof.store.baseline import load_baseline
from tests.settings import load
from tests.stored.observe import invoke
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


@pytest.mark.parametrize(
    "name", [n for n, m in measurements.METRICS.items() if not m.lower_is_better]
)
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
    stored(tmp_path, old=OLD, new=faulty(OLD))
    ran = meshproof("compare", "old", "new", "--json", folder=tmp_path)
    printed = json.loads(ran.output)
    assert (ran.code, printed["verdict"]) == (1, "fail")
    assert [change["new"] for change in printed["changes"]] == ["failed", "skipped"]


def stored(folder, **runs):
    for name, results in runs.items():
        (folder / name).write_text(results_file.render(results))
    return [folder / name for name in runs]


def shown(old, new, band=()):
    return [line.plain for line in comparison.lines(compare(old, new, band), 12, "--json")]


def test_every_figure_is_shown_with_its_change_however_small():
    old, new = (
        with_ranks(OLD, lambda rank, value=value: {"figures": rank.figures | {MATMUL: value}})
        for value in (700, 679)
    )
    rows = [" ".join(line.split()) for line in shown(old, new)]
    assert rows[1] == "matmul throughput 700 679 TFLOP/s -3.0% 10%"
    assert len(rows) == 1 + len(measurements.METRICS) + len(OLD.curves) + 2
    assert rows[-1] == SAME_ENVIRONMENT


@pytest.mark.parametrize(
    "other",
    [healthy(2, 2), replace(OLD, profile="smoke"), with_ranks(OLD, lambda _: {"figures": {}})],
    ids=["smaller", "other work", "not measured"],
)
def test_a_figure_that_cannot_be_judged_is_shown_as_such(other):
    figure = compare(scaled(OLD, MATMUL, 2), other).figures[0]
    assert (figure.band, figure.regression) == (None, False)
    assert cells(figure)[::5] == ("matmul throughput", "not judged")


def test_a_fleet_whose_nodes_all_fail_still_fits_a_screen():
    old = healthy(200, 1)
    new = with_ranks(old, lambda rank: {"facts": rank.facts | {"driver": "590.1"}})
    new = replace(new, nodes=tuple(replace(n, verdict=NodeVerdict.FAILED) for n in new.nodes))
    lines = shown(as_fleet(old), as_fleet(new))
    assert len(lines) - len(measurements.METRICS) < 32  # each metric has its row
    assert lines[-2:] == ["changed: driver: 580.65 -> 590.1", "(188 more changes in --json)"]


@pytest.mark.parametrize(
    ("factor", "band", "worse"),
    [
        (0.93, [], False),
        (0.93, ["5%"], True),
        (0.93, ["Matmul-Throughput = 5 %"], True),
        (0.93, ["bus_bandwidth=5%"], False),
        (0.93, ["matmul_throughput=8%", "all=5%"], False),
        (0.93, ["matmul_throughput=8%", "matmul_throughput=6.5%"], True),
        (0.75, ["30%"], False),
        (1.5, ["1%"], False),
    ],
)
@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
def test_a_band_decides_what_is_a_regression(factor, band, worse, device):
    old = with_ranks(OLD, lambda _: {"device": device})
    compared = compare(old, scaled(old, MATMUL, factor), band)
    assert (verdict_of(compared) is Verdict.FAIL, compared.figures[0].regression) == (worse, worse)


def test_a_collectives_peak_has_the_band_of_its_bus_bandwidth():
    curves = (replace(c, bandwidths=tuple(b * 0.9 for b in c.bandwidths)) for c in OLD.curves)
    compared = compare(OLD, replace(OLD, curves=tuple(curves)), ["node_bus_bandwidth=5%"])
    assert [c.subject.split()[-2] for c in compared.changes if c.regression] == ["within"] * 5


@pytest.mark.parametrize("band", ["5", "0.05", "0%", "101%", "-5%", "nan%", "speed=5%", "all=", ""])
def test_a_band_that_could_be_misread_is_refused(band):
    with pytest.raises(UsageError, match="--band"):
        load({"band": [band]})


def test_the_command_takes_bands_from_a_config_file_under_its_flags(tmp_path):
    runs, config = stored(tmp_path, old=OLD, new=scaled(OLD, MATMUL, 0.93)), tmp_path / "m.yaml"
    config.write_text("on: k8s\nnodes: 4\nband:\n  matmul_throughput: 5%\n")
    codes = [
        invoke("compare", *runs, *more).exit_code
        for more in (
            [],
            [f"--config={config}"],
            [f"--config={config}", "--band=bus_bandwidth=9%"],
            [f"--config={config}", "--band=matmul_throughput=9%"],
        )
    ]
    assert codes == [0, 1, 1, 0]


def with_fact(results, name, values):
    by_node = dict(zip((node.name for node in results.nodes), values.split(), strict=True))
    return with_ranks(results, lambda rank: {"facts": rank.facts | {name: by_node[rank.node]}})


def test_the_environment_is_called_the_same_only_if_it_is_known_to_be():
    assert compare(OLD, healthy(3, 2, "other", 1)).same_environment
    assert not compare(NEVER_STARTED, NEVER_STARTED).same_environment
    halfway = compare(
        with_fact(OLD, "driver", "580 580 590"), with_fact(OLD, "driver", "580 590 590")
    )
    assert not halfway.same_environment
    assert halfway.changes[0].new == "580 on 1 node, 590 on 2 nodes"


@pytest.mark.parametrize(
    ("before", "after", "prefix", "fall"),
    [
        ("ib ib ib", "socket socket socket", "gpu", "ib -> socket"),
        ("ib ib ib", "FastSocket FastSocket", "other", "ib -> FastSocket"),
        ("ib ib ib", "ib ib socket", "other", "ib -> socket on other-002"),
        ("ib ib socket", "ib socket socket", "gpu", "ib -> socket on gpu-001"),
        ("ib ib socket", "socket socket socket", "other", "ib -> socket"),
        ("ib ib socket", "ib ib socket", "gpu", None),
        ("ib ib socket", "socket ib ib", "other", None),
        ("ib ib ib", "libfabric libfabric libfabric", "gpu", None),
        ("socket socket socket", "ib ib ib", "gpu", None),
        ("socket socket socket", "socket socket socket", "other", None),
    ],
)
def test_a_fall_from_rdma_to_sockets_is_a_regression(before, after, prefix, fall):
    old = with_fact(OLD, "transport", before)
    new = with_fact(healthy(len(after.split()), 2, prefix), "transport", after)
    found = [change_line(change) for change in compare(old, new).changes if change.regression]
    assert found == ([f"transport: {fall}"] if fall else [])


def test_a_node_with_one_device_on_sockets_can_still_fall():
    def transport(rank):
        return {"facts": rank.facts | {"transport": "ib" if rank.rank % 2 else "socket"}}

    new = with_fact(OLD, "transport", "socket " * 3)
    assert verdict_of(compare(with_ranks(OLD, transport), new)) is Verdict.FAIL


def test_a_run_on_cpus_has_not_fallen_from_the_accelerators_rdma():
    cpus = with_ranks(with_fact(OLD, "transport", "socket " * 3), lambda _: {"device": "cpu"})
    assert verdict_of(compare(with_fact(OLD, "transport", "ib " * 3), cpus)) is Verdict.INCOMPLETE

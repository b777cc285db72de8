"""Whether one test covers another, from the settings that users give."""

from dataclasses import replace

import pytest

from benchmarks.simulation import SPEED, Fault, Fleet, members
from meshproof.analysis import coverage
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.coverage import Coverage
from meshproof.core.measurements import MATMUL, Measurements, Reading
from meshproof.core.records import RUNNER, CaseEnded, NodeStarted, Outcome, RankStatus
from meshproof.core.results import Case, Rank, Results, Status, Verdict
from meshproof.launchers.asked import coverage_of
from meshproof.launchers.command import run_again
from meshproof.store import loading
from tests.settings import load
from tests.stored.observe import RELEASE
from tests.streams import aggregate_streams, whole_run

K8S = {"on": "k8s", "image": "suite:1"}


def asked(**given):
    return coverage_of(load(K8S | given), 0)


@pytest.mark.parametrize(
    ("easier", "harder", "said"),
    [
        ({"profile": "smoke"}, {}, "with --profile standard"),
        ({"profile": "gate"}, {}, "with --profile standard"),
        ({}, {"profile": "burn-in"}, "with --profile burn-in"),
        ({"marks": "test_noop"}, {}, "with all cases"),
        ({"ranks_per_node": 1}, {"ranks_per_node": 8}, "with 8 ranks per node"),
        ({}, {"repeat": 100}, "with --repeat 100"),
        ({"duration": 60}, {"duration": 600}, "with --duration 600"),
        ({"max_bytes": "64KiB"}, {}, "without --max-bytes"),
        ({"max_bytes": "1GiB"}, {"max_bytes": "2GiB"}, "with --max-bytes 2147483648"),
        ({}, {"shared_dir": "claim"}, "with --shared-dir"),
        ({}, {"expect": ["transport=ib"]}, "with --expect transport=ib"),
    ],
)
def test_a_harder_test_covers_an_easier_one_and_never_the_reverse(easier, harder, said):
    assert coverage.shortfall(asked(**harder), asked(**easier)) == ""
    assert coverage.shortfall(asked(**easier), asked(**harder)) == said


@pytest.mark.parametrize(
    "other",
    [
        {"image": "suite:2"},
        {"on": "docker"},
        {"device": "cpu"},
        {"backend": "gloo"},
        {"env": ["NCCL_IB_DISABLE=1"]},
        {"keyword": "b"},
    ],
)
def test_other_software_or_other_cases_cover_in_neither_direction(other):
    one, another = asked(keyword="a"), asked(**{"keyword": "a"} | other)
    assert coverage.shortfall(one, another)
    assert coverage.shortfall(another, one)
    assert not coverage.shortfall(another, another)


def test_what_does_not_change_the_test_is_not_compared_and_no_secret_is_kept():
    other = asked(seed=7, case_timeout=5, env=["HF_TOKEN=hunter22"], node=["a"])
    assert other == asked()


def test_own_checks_count_by_their_content_with_all_that_they_read(tmp_path):
    files = {"test_a.py": "import helper\n", "helper.py": "", "conftest.py": "", "data.csv": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def changed_by(name, path):
        before = asked(checks=[str(path)])
        (tmp_path / name).write_text((tmp_path / name).read_text() + "# more\n")
        return bool(coverage.shortfall(before, asked(checks=[str(path)])))

    assert [name for name in files if changed_by(name, tmp_path / "test_a.py")] == [*files][:3]
    assert [name for name in files if changed_by(name, tmp_path)] == [*files]
    with_file = asked(checks=[str(tmp_path / "test_a.py")])
    assert coverage.shortfall(asked(), with_file) == "with --checks test_a.py"
    assert coverage.shortfall(with_file, asked()) == ""
    attached = coverage_of(load(K8S | {"checks": [str(tmp_path / "test_a.py")]}), 0, attached=True)
    assert coverage.shortfall(attached, with_file)


def test_a_local_pass_holds_for_the_torch_that_earned_it():
    wanted = coverage_of(load({}), 0)
    assert coverage.shortfall(wanted, wanted) == ""
    assert coverage.shortfall(replace(wanted, torch="2.1.0"), wanted).startswith("with torch 2.")


@pytest.mark.parametrize(
    ("expectation", "shown"), [(">=600", True), (">=800", False), ("<=800", False)]
)
def test_recorded_metrics_can_meet_a_new_lower_bound_only(expectation, shown):
    ranks = [Rank(0, "n0", "cuda:0", figures={MATMUL: 700.0})]
    wanted = Coverage(expect=(MATMUL + expectation,))
    assert (coverage.shortfall(Coverage(), wanted, ranks) == "") == shown


@pytest.mark.parametrize(
    ("expectation", "status"),
    [("<=650", "failed"), ("<=750", "passed"), (">=650", "failed"), (">=550", "passed")],
)
def test_an_expectation_is_judged_by_its_worst_repeat(expectation, status):
    def repeat(node, number, value):
        ranks = (2 * node, 2 * node + 1)
        measures = Measurements(tuple(Reading(rank, {MATMUL: value}) for rank in ranks))
        passed = (Outcome(ranks, RankStatus.PASSED),)
        return CaseEnded(SPEED, 1, passed, repeat=number, measures=measures)

    streams = whole_run({SPEED: [Outcome((0, 1, 2, 3), RankStatus.PASSED)]})
    for node in streams.keys() - {RUNNER}:
        hello, *middle, end = streams[node]
        assert isinstance(hello, NodeStarted)
        hello = replace(hello, expect=(MATMUL + expectation,))
        streams[node] = [hello, *middle, repeat(node, 1, 600.0), repeat(node, 2, 700.0), end]
    assert aggregate_streams(streams).cases[-1].status.value == status


def test_each_node_of_a_plain_run_says_when_it_was_tested_and_with_what():
    made = Fleet(members(4), {"n1": Fault("wrong")}, day=3)
    made.qualify(duration=600)
    failed, passed = made.group_runs[0].results.nodes[1], made.group_runs[1].results.nodes[0]
    for node in (failed, passed):
        assert node.tested == "1970-01-04T00:00:00+00:00"
        done = node.coverage
        assert (done.image, done.ranks_per_node, done.seconds) == ("suite:1", 2, 600)
    assert [each.needs.seconds for each in failed.open_failures] == [600]
    assert passed.open_failures == ()


def test_node_logs_alone_say_that_no_baseline_was_compared():
    logs = RELEASE / "regression" / "logs"
    alone = loading.read([str(log) for log in logs.glob("node-*.log")])
    assert any("no --baseline was compared" in caveat for caveat in alone.caveats)
    assert not any("--baseline" in caveat for caveat in loading.read([str(logs)]).caveats)


@pytest.mark.parametrize(
    ("seed", "again"),
    [(5, "--seed=5 -k a::test_b"), (102, "--duration=15 --seed=102 -k a::test_b")],
)
def test_the_command_is_kept_whole_and_a_late_failure_is_repeated_as_long(seed, again):
    command = run_again(load({"marks": "a", "seed": 5, "duration": 15, "expect": ["devices=8"]}))
    assert command[2:] == ("--marks=a", "--seed=5", "--duration=15", "--expect=devices=8")
    results = Results(1, "mp", Verdict.FAIL, "", command=command, seed=5)
    case = Case("a::test_b", Status.FAILED, seed=seed)
    assert rerun_command(case, results) == f"meshproof run {again}"

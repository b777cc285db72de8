"""What an earlier verdict still stands for, on simulated nodes."""

from dataclasses import replace

import pytest

from benchmarks import simulation
from benchmarks.simulation import ASKED, DEVICE, PAIRS, SPEED, TRAINING, Fault, Fleet, members
from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.labels import Label, due
from meshproof.analysis.fleet.verdicts import ALONE
from meshproof.analysis.open_failures import RunFailures
from meshproof.core.coverage import CheckFile
from meshproof.core.records import FleetNode, Waiver
from meshproof.core.results import Case, CaseKind, Status, Verdict
from meshproof.reports import node_lists
from meshproof.store import loading
from tests.stored.observe import RELEASE

HOT = Fault("wrong", needs=lambda asked: asked.seconds >= 600)


def fleet(count=4, away=(), faults=None, **how):
    nodes = [replace(each, obstacle="cordoned" * (each.name in away)) for each in members(count)]
    return Fleet(nodes, faults or {}, **how)


def verdicts(results):
    return "".join(node.verdict.value[0] for node in results.nodes)


def that_ran(made):
    return sorted({name for run in made.group_runs for name in run.nodes})


def listed(name, results):
    (report,) = (each for each in node_lists.REPORTS if each.file_name == f"{name}-nodes.txt")
    return report.render(results).split()


def test_a_pass_stands_only_while_the_waiver_that_it_needed_holds():
    waived = {"faults": {"n1": Fault("slow")}, "waivers": (Waiver(SPEED, "capped", "1970-01-02"),)}
    first = fleet(**waived).qualify()
    caveat = f"passed only with a waiver for {SPEED}"
    assert [node.caveat for node in first.nodes] == ["", caveat, "", ""]
    assert [case.culprits for case in first.cases if case.waiver] == [(2, 3)]
    assert fleet(day=1, **waived).qualify(first).rounds == 0
    assert verdicts(fleet(day=2, **waived).qualify(first)) == "qfqq"
    away = fleet(day=2, away=["n1"], **waived).qualify(first)
    assert verdicts(away) == "quqq"
    assert away.nodes[1].why.endswith("which no longer holds")
    assert verdicts(fleet(day=3, cases=(DEVICE,)).qualify(away)) == "quqq"
    assert fleet(day=3).qualify(away).nodes[1].open_failures == ()


def test_a_waiver_takes_only_its_own_metric_out_of_the_comparison_of_groups():
    faults = {"n2": Fault("slow"), "n3": Fault("slow")}
    links = {("n2", "n3"): "corrupting"}
    waivers = (Waiver(PAIRS, "known"), Waiver(TRAINING, "known"))
    made = fleet(8, faults=faults, links=links, waivers=waivers)
    assert verdicts(made.qualify()) == "qqffqqqq"
    assert any(run.round == 2 for run in made.group_runs)


@pytest.mark.parametrize("change", [{"image": "suite:2"}, {"profile": "burn-in"}])
def test_a_pass_that_does_not_cover_the_run_is_earned_again(change):
    made = fleet(asked=replace(ASKED, **change), day=1, away=["n3"])
    after = made.qualify(fleet().qualify())
    assert (verdicts(after), that_ran(made)) == ("qqqu", ["n0", "n1", "n2"])
    assert [past.verdict.value for past in after.nodes[3].history] == ["qualified"]


@pytest.mark.parametrize("edit", [{"image": "old:1"}, {"launcher": "k8s"}, {"profile": "smoke"}])
def test_a_pass_that_its_own_file_does_not_bear_out_is_earned_again(edit):
    made = fleet(day=1)
    made.qualify(replace(fleet().qualify(), **edit))
    assert len(that_ran(made)) == 4


def test_passes_do_not_outlive_the_image_behind_their_tag():
    def on(torch, made):
        made.asked = replace(ASKED, torch=torch)
        return made

    before = on("2.13", fleet(faults={"n1": Fault("wrong")})).qualify()
    with pytest.MonkeyPatch.context() as patch:
        ready = simulation.RankReady
        patch.setattr(simulation, "RankReady", lambda *given: ready(*given, {"torch": "2.14"}))
        after = fleet(day=1).qualify(before)
    assert verdicts(after) == "qquu"
    assert after.nodes[2].why == "it had qualified, but not with torch 2.14"


@pytest.mark.parametrize("run", ["qualify", "fleet-cleared", "cluster-placed"])
def test_no_pass_of_the_first_release_stands(run):
    earlier = previous.completed(loading.read([str(RELEASE / run / "results.json")]))
    assert previous.outdated(earlier, ASKED, False).keys() == {node.name for node in earlier.nodes}


def test_a_failure_of_the_first_release_needs_the_load_that_its_file_shows():
    stored = loading.read([str(RELEASE / "fleet-failed" / "results.json")])
    earlier = previous.completed(replace(stored, repeats=200, seconds_tested=15.04))
    (failure,) = earlier.nodes[1].open_failures
    assert (failure.checks, failure.needs.seconds) == ((DEVICE,), 15)


def test_a_failure_under_load_is_cleared_only_under_that_load():
    results = fleet(faults={"n1": HOT}).qualify(duration=600)
    for day, duration in enumerate([0, 60], 1):
        results = fleet(faults={"n1": HOT}, day=day).qualify(results, duration=duration)
        assert verdicts(results) == "qfqq"
        assert "it has not passed with --duration 600" in results.nodes[1].why
    assert verdicts(fleet(faults={"n1": HOT}, day=3).qualify(results, duration=600)) == "qfqq"
    assert verdicts(fleet(day=3).qualify(results, duration=600)) == "qqqq"


def test_a_new_image_may_be_the_repair():
    before = fleet(faults={"n1": Fault("subtle")}).qualify()
    assert fleet(asked=replace(ASKED, image="suite:2")).qualify(before).verdict is Verdict.PASS


def test_a_bad_nic_is_not_cleared_by_a_run_alone():
    faults = {"n3": Fault("nic")}
    after = fleet(8, [f"n{n}" for n in range(8) if n != 3], faults).qualify(
        fleet(8, faults=faults).qualify()
    )
    assert verdicts(after) == "qqqfqqqq"
    assert "together with another node" in after.nodes[3].why


@pytest.mark.parametrize(("now", "cleared"), [("same", "qqqq"), ("gutted", "qfqq")])
def test_an_own_check_that_was_changed_does_not_clear_its_failure(now, cleared):
    def with_checks(digest):
        return replace(ASKED, checks=(CheckFile("fsdp2_tp.py", digest), CheckFile("b.py", now)))

    before = fleet(faults={"n1": Fault("subtle")}, asked=with_checks("same")).qualify()
    assert verdicts(fleet(asked=with_checks(now)).qualify(before)) == cleared


def test_other_parameters_of_the_failed_check_do_not_clear_it(monkeypatch):
    before = fleet(faults={"n1": Fault("subtle")}).qualify()
    assert verdicts(fleet(cases=(TRAINING,)).qualify(before))[1] == "q"
    other = TRAINING.replace("dim17", "dim16")
    monkeypatch.setattr(simulation, "TRAINING", other)
    after = fleet(cases=(other,)).qualify(before)
    assert verdicts(after) == "qfqq"
    assert "it has not passed with all cases" in after.nodes[1].why
    monkeypatch.setattr(simulation, "CASES", (DEVICE, SPEED, PAIRS, other))  # another world's ids
    assert verdicts(fleet(cases=simulation.CASES).qualify(before)) == "qqqq"


@pytest.mark.parametrize(
    ("variable", "verdict"),
    [("NCCL_IB_DISABLE=1", "f"), ("NCCL_NET=Socket", "f"), ("NCCL_IB_HCA=mlx5", "q")],
)
def test_a_bad_nic_is_not_cleared_by_a_run_that_avoids_it(variable, verdict):
    before = fleet(8, faults={"n3": Fault("nic")}, asked=replace(ASKED, variables=())).qualify()
    after = fleet(8, asked=replace(ASKED, variables=(variable,))).qualify(before)
    assert verdicts(after) == f"qqq{verdict}qqqq"


def test_a_failure_with_shared_storage_is_not_cleared_without_it():
    shared = replace(ASKED, shared_dir=True)
    before = fleet(faults={"n1": Fault("subtle")}, asked=shared).qualify()
    assert verdicts(fleet().qualify(before)) == "qfqq"
    assert verdicts(fleet(asked=shared).qualify(before)) == "qqqq"


def test_nodes_that_all_failed_when_hot_do_not_qualify_by_a_short_pass():
    faults = {"n0": HOT, "n1": HOT}
    before = fleet(2, faults=faults).qualify(duration=600)
    after = fleet(2, faults=faults, day=1).qualify(before)
    assert (verdicts(before), verdicts(after)) == ("uu", "uu")
    assert "with --duration 600" in after.nodes[0].why
    assert verdicts(fleet(2, day=2).qualify(after, duration=600)) == "qq"


@pytest.mark.parametrize(
    ("bar", "stays"),
    [("pair_bandwidth>=350", True), ("devices=8", True), ("transport=ib", True), ("nccl=2", False)],
)
def test_a_lower_bar_does_not_clear_a_missed_expectation(bar, stays):
    plain = fleet(2)
    plain.qualify()
    missed = Case(f"expect::{bar}", Status.FAILED, kind=CaseKind.EXPECTATION)
    failure = RunFailures(replace(plain.group_runs[0].results, cases=(missed,))).of("n0")
    assert failure.needs.expect == (bar,) * stays


def test_a_link_is_remembered_while_one_end_has_another_fault():
    links = {("n0", "n7"): "corrupting"}
    results = fleet(8, links=links).qualify()
    results = fleet(8, faults={"n7": Fault("crash")}, links=links, day=1).qualify(results)
    assert verdicts(results) == "qqqqqqqf"
    assert verdicts(fleet(8, links=links, day=2).qualify(results)) == "sqqqqqqs"
    assert fleet(8, day=2).qualify(results).verdict is Verdict.PASS


def test_retest_tests_every_node_and_keeps_its_history():
    first = fleet().qualify()
    idle = fleet(day=1).qualify(first)
    assert idle.caveats[-1].startswith("no node was tested in this run")
    assert {node.tested[:10] for node in idle.nodes} == {"1970-01-01"}
    again = fleet(faults={"n2": Fault("wrong")}, day=2, retest=True).qualify(idle)
    assert verdicts(again) == "qqfq"
    assert {node.tested[:10] for node in again.nodes} == {"1970-01-03"}
    assert [[past.tested[:10] for past in n.history] for n in again.nodes] == [["1970-01-01"]] * 4


def test_a_node_that_has_now_met_another_is_no_longer_said_to_have_run_alone():
    before = fleet(2, faults={"n1": Fault("wrong")}).qualify()
    assert before.nodes[0].caveat == ALONE
    after = fleet(2, day=1).qualify(before)
    assert after.caveats == ("1 node had qualified by mp on 1970-01-01",)


def test_what_the_cluster_reported_on_an_earlier_day_is_not_carried_over():
    said = "the cluster reported KernelDeadlock=True on n3"
    before = fleet(reported=(said,)).qualify()
    assert said in before.caveats
    assert said not in fleet(day=1).qualify(before).caveats


def test_only_a_node_that_this_run_cleared_is_listed_for_its_return_to_service():
    before = fleet(faults={"n2": Fault("wrong")}).qualify()
    after = fleet(day=1, away=["n3"]).qualify(before)
    assert (listed("cleared", after), len(listed("good", after))) == (["n2"], 4)
    assert listed("cleared", fleet(day=2).qualify(after)) == []


def test_a_node_that_has_left_blocks_no_pass_and_comes_back_with_its_failure():
    before = fleet(faults={"n3": HOT}).qualify(duration=600)
    after = fleet(3, day=1, departed=("n3",)).qualify(before)
    assert (after.verdict, verdicts(after)) == (Verdict.PASS, "qqq")
    assert "n3 (failed) left the fleet since --previous" in after.caveats
    later = fleet(3, day=2).qualify(after)
    assert not any("n3" in caveat for caveat in later.caveats)
    assert verdicts(fleet(faults={"n3": HOT}, day=3).qualify(later)) == "qqqf"


def on_nodes(labels):
    return "".join(label.verdict[0] for _, label in sorted(labels.items()))


def test_a_label_outweighs_an_older_file():
    labels = {}
    old = fleet(faults={"n2": Fault("wrong")}, labels=labels).qualify()
    Fleet([FleetNode("n3")], {"n3": HOT}, labels=labels, day=1).qualify(duration=600)
    assert on_nodes(labels) == "qqff"
    for day, earlier in enumerate([old, None], 2):
        after = fleet(faults={"n3": HOT}, labels=labels, day=day).qualify(earlier)
        assert verdicts(after) == on_nodes(labels) == "qqqf"
    fleet(labels=labels, day=4).qualify(old, duration=600)
    assert on_nodes(labels) == "qqqq"


def test_a_node_that_did_not_run_keeps_its_label_whatever_an_old_file_says():
    labels = {}
    old = fleet(faults={"n0": Fault("wrong")}, labels=labels).qualify()
    fleet(faults={"n2": Fault("wrong")}, labels=labels, day=1).qualify()
    kept = dict(labels)
    for day, earlier in enumerate([None, old], 2):
        fleet(away=["n0", "n2"], labels=labels, day=day).qualify(earlier)
        assert (labels["n0"], labels["n2"]) == (kept["n0"], kept["n2"])
        assert on_nodes(labels) == "qqfq"


@pytest.mark.parametrize("record", ["", "{", "[]", '{"name": "n1", "verdict": "qualified"}'])
def test_a_bad_label_without_a_record_gets_its_node_tested(record):
    labels, before = {"n1": Label("failed", record)}, fleet().qualify()
    assert verdicts(fleet(away=["n1"], labels=labels, day=1).qualify(before)) == "qfqq"
    made = fleet(labels=labels, day=2)
    assert verdicts(made.qualify(before)) == on_nodes(labels) == "qqqq"
    assert "n1" in that_ran(made)


def test_a_pass_does_not_replace_a_label_that_was_written_while_it_ran():
    results, meanwhile = fleet(faults={"n1": Fault("wrong")}).qualify(), Label("suspect")
    now = {"n0": meanwhile, "n1": Label("qualified")}
    assert list(due(results, {"n0", "n1"}, {}, now)) == ["n1", "n2", "n3"]


def test_labels_that_cannot_be_read_are_replaced_only_by_this_runs_own_verdicts():
    before = fleet(5, faults={"n1": Fault("wrong")}, away=["n4"]).qualify()
    after = fleet(5, away=["n4"], day=1).qualify(before)
    assert list(due(after, {"n0", "n1"}, None, None)) == ["n1"]

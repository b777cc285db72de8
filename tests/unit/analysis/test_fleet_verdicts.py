"""Simulated nodes, under the real analysis, planner and verdicts."""

from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import simulation
from benchmarks.simulation import (
    CASES,
    DEVICE,
    PAIRS,
    SLOW_NETWORK,
    SPEED,
    TRAINING,
    Fault,
    Fleet,
    draw,
    members,
    score,
)
from meshproof.analysis import baseline
from meshproof.analysis.fleet.speeds import SpeedBaseline
from meshproof.core.measurements import NODE_BUS
from meshproof.core.records import RUNNER, FleetNode, Waiver, encode
from meshproof.core.results import Case, CaseKind, NodeVerdict, Rank, Status, Verdict
from meshproof.qualify.planner import Rules
from meshproof.reports import junit
from meshproof.store import loading, results_file
from tests.streams import scope_of


def only_in(*rounds):
    return lambda number: number in rounds


def fleet(count, links=None, **faults):
    given = {n: f if isinstance(f, Fault) else Fault(f) for n, f in faults.items()}
    return Fleet(members(count), given, links or {})


def unqualified(results):
    return {n.name: n.verdict.value for n in results.nodes if n.verdict.value != "qualified"}


def named(results):
    return [(suspect.kind.value, *suspect.nodes) for suspect in results.suspects]


def test_no_healthy_node_fails_and_no_bad_one_qualifies():
    counts = Counter()
    for count in (1, 2, 3, 4, 5, 7, 11, 16, 23, 61):
        for seed in range(16):
            counts.update(score(draw(count, seed, hostile=True)))
    assert counts["steadily bad"] > 60
    assert counts["intermittent"] > 30
    assert not counts["healthy: failed"]
    assert not counts["steadily bad: qualified"]
    assert not counts["over three rounds"]


@pytest.mark.parametrize("count", [16, 31, 127])
def test_steady_node_faults_cost_hardly_any_healthy_node(count):
    counts = sum((score(draw(count, seed, hostile=False)) for seed in range(6)), Counter())
    assert counts["healthy: qualified"] >= 0.99 * counts["healthy"]
    assert counts["steadily bad"]
    assert not counts["steadily bad: qualified"]


@pytest.mark.parametrize(("count", "rounds"), [(1, 1), (2, 1), (3, 1), (4, 2), (7, 2)])
def test_a_healthy_fleet_qualifies_and_ends_as_one_world(count, rounds):
    made = fleet(count)
    results = made.qualify()
    assert (results.verdict, results.rounds) == (Verdict.PASS, rounds)
    assert len(made.group_runs[-1].nodes) == count
    assert any("network and speed were not judged" in c for c in results.caveats) == (count == 1)


@pytest.mark.parametrize("count", [2, 3, 4, 9])
@pytest.mark.parametrize("fault", ["wrong", "slow", "crash", "subtle"])
def test_a_bad_node_alone_fails_whether_or_not_a_partner_is_proven(count, fault):
    results = fleet(count, n1=fault).qualify()
    assert unqualified(results) == {"n1": "failed"}
    assert {suspect.nodes for suspect in results.suspects} == {("n1",)}
    assert results.exit_code == 1


@pytest.mark.parametrize("fault", ["nic", "slow nic"])
def test_a_bad_nic_is_told_from_its_links_by_two_partners(fault):
    results = fleet(8, n3=fault).qualify()
    assert unqualified(results) == {"n3": "failed"}
    assert named(results) == [("nic", "n3")]
    assert [results.ranks[rank].node for rank in results.suspects[0].ranks] == ["n3"]


def test_one_wrong_answer_of_a_device_fails_its_node_for_good():
    made = fleet(6, n2=Fault("wrong", only_in(1)))
    assert unqualified(made.qualify()) == {"n2": "failed"}
    assert sum("n2" in group_run.nodes for group_run in made.group_runs) == 1


@pytest.mark.parametrize(
    ("fault", "suspected"), [("subtle", ["n2", "n3"]), ("nic", ["n2", "n3"]), ("crash", ["n2"])]
)
def test_a_fault_that_does_not_come_back_leaves_its_nodes_suspect(fault, suspected):
    results = fleet(8, n2=Fault(fault, only_in(1))).qualify()
    assert unqualified(results) == dict.fromkeys(suspected, "suspect")
    assert "did not come back in round 2" in results.nodes[2].why


def test_two_flaky_companions_cannot_fail_a_healthy_node():
    flaky = {"n1": Fault("subtle", only_in(1)), "n2": Fault("subtle", only_in(2))}
    made = fleet(8, **flaky)
    results = made.qualify()
    assert ("n0", "n2") in [group_run.nodes for group_run in made.group_runs]
    assert unqualified(results)["n0"] == "suspect"


def test_a_bad_link_to_the_partner_cannot_fail_a_healthy_node():
    results = fleet(8, {("n0", "n1"): "corrupting", ("n0", "n2"): "corrupting"}).qualify()
    assert unqualified(results)["n0"] == "suspect"
    assert "failed" not in unqualified(results).values()


@pytest.mark.parametrize("kind", ["cut", "corrupting"])
@pytest.mark.parametrize("ends", [("n0", "n3"), ("n1", "n2"), ("n2", "n3")])
def test_a_bad_link_is_named_and_the_others_qualify(kind, ends):
    results = fleet(4, {ends: kind}).qualify()
    assert unqualified(results) == dict.fromkeys(ends, "suspect")
    assert named(results) == [("link", *ends)]
    assert results.exit_code == 1
    in_last_round = ends != ("n2", "n3")
    assert any("only in small groups" in c for c in results.caveats) == in_last_round


def test_a_fabric_split_in_two_clears_nobody():
    links = {(f"n{a}", f"n{b}"): "cut" for a in range(2, 10) for b in range(10, 18)}
    assert len(unqualified(fleet(18, links).qualify())) == 18


def test_two_slow_nodes_in_one_group_are_found_by_the_other_groups():
    results = fleet(8, {("n0", "n7"): "cut"}, n2="slow", n3="slow").qualify()
    assert unqualified(results) == {
        "n0": "suspect",
        "n2": "failed",
        "n3": "failed",
        "n7": "suspect",
    }


def test_a_group_that_was_slow_once_is_measured_again_and_cleared():
    once = Fault("slow", only_in(1))
    results = fleet(8, n2=once, n3=once).qualify()
    assert (results.verdict, results.rounds) == (Verdict.PASS, 3)


def test_a_last_round_that_names_nobody_clears_nobody():
    results = fleet(6, n4=Fault("subtle", only_in(3))).qualify()
    assert list(unqualified(results).values()) == ["suspect"] * 6
    assert len(results.suspects) == 1


def test_smaller_worlds_keep_such_a_failure_small_and_say_what_they_left_out():
    made = fleet(9, n4=Fault("subtle", only_in(3)))
    results = made.qualify(rules=Rules(most_in_world=4))
    assert sorted(unqualified(results)) == ["n3", "n4", "n5"]
    assert max(len(group_run.nodes) for group_run in made.group_runs) <= 4
    assert any("not every link" in caveat for caveat in results.caveats)


@pytest.mark.parametrize("count", [4, 9])
@pytest.mark.parametrize("fault", ["wrong", "subtle", "subtle nic"])
def test_a_fault_of_every_node_is_the_software(count, fault):
    results = fleet(count, **{f"n{n}": fault for n in range(count)}).qualify()
    assert list(unqualified(results).values()) == ["untested"] * count
    assert (results.exit_code, results.suspects) == (1, ())
    assert "blame the software or the settings" in results.reason


@pytest.mark.parametrize("rounds", [(1, 2, 3), (3,)])
def test_a_node_that_never_starts_is_waited_for_once_and_costs_no_other_its_verdict(rounds):
    made = fleet(6, n2=Fault("unstarted", only_in(*rounds)))
    results = made.qualify()
    assert (unqualified(results), results.exit_code) == ({"n2": "untested"}, 3)
    assert "had not started" in results.reason
    assert sum(bool(group_run.unstarted) for group_run in made.group_runs) == 1


def test_nothing_is_tried_again_where_nothing_started():
    results = fleet(4, **{f"n{n}": "unstarted" for n in range(4)}).qualify()
    assert (results.rounds, results.exit_code, len(unqualified(results))) == (1, 3, 4)


def test_an_evicted_group_gets_another_run_and_its_whole_duration():
    made = fleet(6, n2=Fault("evicted", only_in(1)))
    results = made.qualify(rules=Rules(duration=600))
    assert (results.verdict, results.seconds_tested) == (Verdict.PASS, 600)
    assert [group_run.round for group_run in made.group_runs if group_run.timed] == [1, 1, 1, 2, 2]
    assert results_file.parse(results_file.render(results), "it") == results


def test_the_companion_of_a_bad_node_serves_the_duration_in_a_run_that_passes():
    """A case's first failure is the only one recorded, so it would hide the companion's own."""
    made = fleet(6, n2="wrong")
    assert made.qualify(duration=600).seconds_tested == 600
    assert [run.nodes for run in made.group_runs if run.timed][3:] == [("n3", "n0")]


def test_nodes_that_are_left_out_get_their_verdicts_and_strand_no_group():
    made = fleet(5)
    made.members[1:3] = FleetNode("n1", obstacle="cordoned"), FleetNode("n2", defect="offers 7")
    results = made.qualify()
    assert unqualified(results) == {"n1": "untested", "n2": "failed"}
    assert [group_run.nodes for group_run in made.group_runs] == [("n0", "n3", "n4")]
    root = ElementTree.fromstring(junit.render(results))
    red = {
        c.get("name"): c[0].tag for c in root.iterfind(".//testcase[@classname='nodes']") if len(c)
    }
    assert red == {"n1": "error", "n2": "failure"}


def test_culprits_point_at_the_fleets_own_ranks():
    results = fleet(12, n5="wrong", n10="wrong").qualify()
    assert [rank.rank for rank in results.ranks] == list(range(24))
    assert all(rank.figures for rank in results.ranks)
    (case,) = (case for case in results.cases if case.id == DEVICE)
    places = [(results.ranks[rank].node, results.ranks[rank].device) for rank in case.culprits]
    assert places == [("n5", "cuda:0"), ("n10", "cuda:0")]
    assert [suspect.ranks for suspect in results.suspects] == [(10,), (20,)]


@pytest.mark.parametrize(("fault", "case"), [("subtle", TRAINING), ("slow", SPEED)])
def test_a_waived_failure_fails_no_node(fault, case):
    made = replace(fleet(6, n1=fault), waivers=(Waiver(case, "known to us"),))
    results = made.qualify()
    assert results.verdict is Verdict.PASS
    assert [each.id for each in results.cases if each.status is Status.KNOWN] == [case]


def test_after_a_repair_only_that_node_is_tested_and_keeps_its_history():
    before, repaired = fleet(8, n5="wrong").qualify(), fleet(8)
    after = repaired.qualify(before)
    assert [group_run.nodes for group_run in repaired.group_runs] == [("n5", "n0")]
    assert (after.verdict, len(after.ranks)) == (Verdict.PASS, 16)
    assert [past.verdict.value for past in after.nodes[5].history] == ["failed"]
    assert unqualified(fleet(8, n5="subtle").qualify(before)) == {"n5": "failed"}


def test_a_partner_that_never_starts_is_waited_for_once():
    made = fleet(6, n0="unstarted")
    after = made.qualify(fleet(6, n5="wrong").qualify())
    assert [group_run.nodes for group_run in made.group_runs] == [("n5", "n0"), ("n5", "n1")]
    assert (after.verdict, after.nodes[5].caveat) == (Verdict.PASS, "")


def test_the_caveats_of_an_earlier_run_stay_with_the_nodes_that_it_qualified():
    before = fleet(8, n5="wrong").qualify(rules=Rules(most_in_world=4))
    after = replace(fleet(8), day=2).qualify(replace(fleet(8), day=1).qualify(before))
    assert (after.verdict, after.rounds) == (Verdict.PASS, 0)
    assert after.caveats[:-1] == (
        "7 nodes had qualified by mp on 1970-01-01",
        "1 node had qualified by mp on 1970-01-02",
        *before.caveats,
    )
    assert before.caveats


def test_a_bad_node_that_cannot_be_tested_again_stays_bad():
    before, made = fleet(4, n1="wrong").qualify(), fleet(4)
    made.members[1] = FleetNode("n1", obstacle="cordoned")
    after = made.qualify(made.qualify(before))
    assert (unqualified(after), named(after)) == ({"n1": "failed"}, named(before))
    assert after.nodes[1].why.count("not tested again: cordoned") == 1


def test_the_ends_of_a_bad_link_are_tested_together_again():
    links = {("n0", "n7"): "corrupting"}
    before = fleet(8, links).qualify()
    again = fleet(8, links).qualify(before, Rules(most_in_world=2, old_links=(("n0", "n7"),)))
    assert named(again) == [("link", "n0", "n7")]
    assert fleet(8).qualify(before).verdict is Verdict.PASS


def test_a_link_is_not_mended_one_end_at_a_time():
    links = {("n0", "n7"): "corrupting"}
    results = fleet(8, links).qualify()
    for away in (7, 0):
        made = fleet(8, links)
        made.members[away] = FleetNode(f"n{away}", obstacle="busy")
        results = made.qualify(results)
        assert unqualified(results) == {"n0": "suspect", "n7": "suspect"}
    assert "not cleared: it has not passed with n0" in results.nodes[7].why
    assert fleet(8).qualify(results).verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("failed", "cleared"),
    [
        (DEVICE, True),
        ("device::test_matmul[bfloat16]", False),
        ("fsdp2_tp::test_mlp_parity[dp64-dim17]", True),  # its parameters are the world's
        ("fabric::test_transport", False),
        ("expect::bus_bandwidth>=350", False),
        ("test_mine::TestModel::test_step", False),
    ],
)
def test_a_bad_node_is_cleared_only_by_the_check_that_it_failed(monkeypatch, failed, cleared):
    with monkeypatch.context() as patch:
        patch.setattr(simulation, "DEVICE", failed)
        patch.setitem(simulation.SCOPES, failed, scope_of(failed))
        after = replace(fleet(4, n1="wrong"), cases=(failed, *CASES[1:])).qualify()
    for _ in range(2):
        after = fleet(4).qualify(after)
        assert unqualified(after) == ({} if cleared else {"n1": "failed"})
    assert after.exit_code == (0 if cleared else 1)


def without(case, made):
    return replace(made, cases=tuple(each for each in CASES if each != case))


@pytest.mark.parametrize(
    ("fault", "case"),
    [("slow", SPEED), (SLOW_NETWORK, PAIRS), ("nic", PAIRS), ("subtle", TRAINING)],
)
def test_a_run_that_leaves_out_what_a_node_failed_does_not_clear_it(fault, case):
    after = before = fleet(8, n5=fault).qualify()
    for _ in range(2):
        after = without(case, fleet(8)).qualify(after)
        assert unqualified(after) == unqualified(before)
        assert "was not run on it" in after.nodes[5].why
    assert fleet(8).qualify(after).verdict is Verdict.PASS


def test_a_slow_node_is_cleared_once_its_speed_is_waived():
    made = replace(fleet(8, n5="slow"), waivers=(Waiver(SPEED, "power capped"),))
    assert made.qualify(fleet(8, n5="slow").qualify()).verdict is Verdict.PASS


def test_no_node_has_to_pass_the_comparison_with_a_baseline():
    short = fleet(4)
    short.members[1] = FleetNode("n1", defect="offers 7")
    before = short.qualify()
    before = replace(
        before, cases=(*before.cases, Case(baseline.CASE, Status.FAILED, kind=CaseKind.BASELINE))
    )
    assert fleet(4).qualify(before).verdict is Verdict.PASS


def test_a_second_fault_does_not_wipe_out_the_first():
    short = fleet(4)
    short.members[1] = FleetNode("n1", defect="offers 7")
    before = short.qualify(fleet(4, n1="wrong").qualify())
    assert before.nodes[1].must_pass == (DEVICE,)
    assert unqualified(without(DEVICE, fleet(4)).qualify(before)) == {"n1": "failed"}


def test_a_plain_run_too_says_what_a_node_has_to_pass():
    made = fleet(2, n1="wrong")
    made.qualify()
    plain = made.group_runs[0].results
    assert unqualified(without(DEVICE, fleet(2)).qualify(plain)) == {"n1": "failed"}
    assert fleet(2).qualify(plain).verdict is Verdict.PASS


@pytest.mark.parametrize("count", [4, 8])
def test_a_slow_network_is_not_cleared_by_one_partner_that_it_slows_alike(count):
    after = fleet(count, n3=SLOW_NETWORK).qualify()
    for _ in range(3):
        after = fleet(count, n3=SLOW_NETWORK).qualify(after)
        assert unqualified(after) == {"n3": "suspect"}
        assert after.nodes[3].why.endswith("was 15 GB/s, where its peers had 48")
    assert fleet(count).qualify(after).verdict is Verdict.PASS


def test_nor_is_one_that_could_not_be_measured_twice():
    before = fleet(8, n3=SLOW_NETWORK).qualify()
    untested = replace(before.nodes[3], verdict=NodeVerdict.UNTESTED)
    nodes = (*before.nodes[:3], untested, *before.nodes[4:])
    after = fleet(8, n3=SLOW_NETWORK).qualify(replace(before, nodes=nodes, cases=(), suspects=()))
    assert unqualified(after) == {"n3": "untested"}


def test_a_repaired_node_is_held_to_the_speed_of_nodes_of_its_own_size():
    def ranks(node, count, value):
        return [Rank(n, node, f"cuda:{n}", figures={NODE_BUS: value}) for n in range(count)]

    sizes = {"a": (8, 45), "b": (8, 45), "c": (8, 45), "d": (4, 22)}
    usual = SpeedBaseline(rank for node, size in sizes.items() for rank in ranks(node, *size))
    assert not usual.shortfalls(ranks("small", 4, 22))
    assert list(usual.shortfalls(ranks("large", 8, 22))) == [NODE_BUS]


def test_the_ends_of_a_link_are_not_cleared_while_it_is_slow():
    before = fleet(8, {("n0", "n7"): "corrupting"}).qualify()
    after = fleet(8, n7=SLOW_NETWORK).qualify(before)
    assert named(after) == [("link", "n0", "n7")]
    assert unqualified(after) == {"n0": "suspect", "n7": "suspect"}


@pytest.mark.parametrize(("count", "all_met"), [(2, True), (8, False)])
def test_a_repaired_node_is_not_said_to_have_met_the_whole_fleet(count, all_met):
    after = fleet(count).qualify(fleet(count, n1="wrong").qualify())
    assert after.verdict is Verdict.PASS
    assert any("not every link" in caveat for caveat in after.caveats) != all_met


def lines_of(record_set):
    return [
        encode(record_set.run, writer, number, record) + "\n"
        for writer in sorted(record_set._numbered, key=lambda writer: writer == RUNNER)
        for number, record in record_set._numbered[writer].items()
    ]


def test_logs_give_the_same_results_and_never_a_pass_without_any_one_line(tmp_path):
    def read(lines):
        (tmp_path / "all.log").write_text("".join(lines))
        return loading.read([str(tmp_path)])

    made = fleet(5, n1="nic")
    results = made.qualify(fleet(5, n1="crash", n4="wrong").qualify())
    assert read([line for log in made.logs for line in lines_of(log)]) == results

    made = fleet(4)
    made.qualify()
    lines = [line for log in made.logs for line in lines_of(log)]
    assert read(lines).verdict is Verdict.PASS
    for lost in (*range(0, len(lines), 5), *range(len(lines) - 7, len(lines))):
        assert read(lines[:lost] + lines[lost + 1 :]).verdict is Verdict.INCOMPLETE, lines[lost]
        assert read(lines[: lost or 1]).exit_code == 3 or lost < len(lines_of(made.logs[0])) + 1

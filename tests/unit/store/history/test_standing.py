"""No order of runs lets a pass stand that has not cleared what is known against its node."""

import itertools
import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.simulation import CASES, DEVICE, SPEED, TRAINING, Fault
from meshproof.analysis.findings import findings_of
from meshproof.core.records import FleetNode, Waiver
from meshproof.store import loading
from tests.histories import BURN_IN, Nights, verdicts

STORED = Path(__file__).parents[3] / "stored" / "1"
WRONG = {"n1": Fault("wrong")}
IN_BURN_IN = {"n1": Fault("wrong", needs=lambda asked: asked.profile == "burn-in")}
EITHER = pytest.mark.parametrize("command", ["run", "qualify"])


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path / "history.db")


def test_a_pass_stands_only_for_what_it_covers(nights):
    assert nights.history.earlier() is None
    nights.qualify()
    assert nights.qualify().rounds == 0
    assert nights.qualify(asked=BURN_IN).rounds > 0


@EITHER
@pytest.mark.parametrize("later", ["run", "qualify"])
def test_only_as_hard_a_test_clears_a_failure(nights, command, later):
    nights.qualify()
    getattr(nights, command)(faults=IN_BURN_IN, asked=BURN_IN)
    getattr(nights, later)(faults=IN_BURN_IN)
    assert nights.verdict("n1") == "failed"
    getattr(nights, later)(asked=BURN_IN, cases=(TRAINING,))
    assert verdicts(nights.qualify(faults=IN_BURN_IN))["n1"] == "failed"
    getattr(nights, later)(asked=BURN_IN)
    assert nights.verdict("n1") == "qualified"
    assert not nights.history.earlier().faulty_devices
    assert nights.qualify().exit_code == 0


@EITHER
def test_runs_give_the_same_standing_in_any_order(tmp_path, command):
    make = getattr(Nights(tmp_path / "none"), command)
    runs = [make(False), make(False, faults=WRONG, asked=BURN_IN), make(False)]
    repaired = make(False, asked=BURN_IN)
    for kept, verdict in ((runs, "failed"), ([*runs[1:], repaired], "qualified")):
        for number, order in enumerate(itertools.permutations(kept)):
            nights = Nights(tmp_path / f"{verdict}{number}")
            assert nights.history.add(order) == 3
            assert nights.verdict("n1") == verdict
            assert nights.history.summary()[0].nodes[1].last_run == kept[-1].started


def test_a_pass_that_ran_beside_the_failing_run_does_not_clear_it(nights):
    failed, passed = nights.run(False, faults=WRONG), nights.run(False)
    nights.history.add([failed], ended=datetime.fromisoformat(passed.started) + timedelta(hours=1))
    nights.history.add([passed])
    assert nights.verdict("n1") == "failed"


@pytest.mark.parametrize("order", [1, -1])
def test_a_failure_found_again_outlives_a_run_that_cleared_the_first(nights, order):
    nights.qualify(faults=WRONG)
    both = [nights.qualify(False, day=2), nights.run(False, day=2, faults=WRONG)]
    assert verdicts(both[0])["n1"] == "qualified"
    nights.history.add(both[::order])
    assert nights.verdict("n1") == "failed"


def test_a_run_that_only_carries_a_failure_does_not_bring_it_back(nights):
    nights.qualify(faults=WRONG)
    carrying = nights.qualify(False, day=3, cases=(TRAINING,))
    nights.qualify(day=2)
    nights.history.add([carrying])
    assert nights.verdict("n1") == "qualified"


def test_a_wrong_clock_does_not_keep_a_node_failed(nights):
    nights.qualify(day=9000, faults=WRONG)
    nights.qualify(day=1)
    assert nights.verdict("n1") == "qualified"


@EITHER
@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_pass_from_a_clock_that_was_ahead_clears_no_later_failure(nights, command, node):
    def ends_now(results):
        nights.history.add([results], datetime.fromisoformat(results.started) + timedelta(hours=1))

    ends_now(nights.qualify(False, day=9000))
    if node == "n2":
        nights.members, nights.serials["n2"] = nights.members[2:], "S-n1"
    make = getattr(nights, command)
    ends_now(failed := make(False, day=1, faults={node: Fault("wrong")}, retest=True))
    assert (nights.verdict(node), nights.tested()[node]) == ("failed", failed.started)
    assert [each.serial for each in nights.history.earlier().faulty_devices] == ["S-n1"]
    ends_now(make(False))
    assert nights.verdict(node) == "qualified"


def test_an_old_pass_that_comes_late_does_not_stand_for_a_node_that_is_down(nights):
    up, down = nights.members, [*nights.members[:3], FleetNode("n3", obstacle="not ready")]
    nights.members = down
    nights.qualify()
    nights.members = up
    late = nights.qualify(False)
    nights.members = down
    nights.qualify()
    nights.history.add([late])
    assert nights.verdict("n3") == "untested"


@EITHER
def test_a_waiver_excuses_a_failure_only_while_it_holds(nights, command):
    nights.qualify(faults=WRONG)
    waivers = tuple(Waiver(case, "known") for case in CASES)
    getattr(nights, command)(faults=WRONG, waivers=waivers)
    assert nights.qualify(False, faults=WRONG, waivers=waivers).exit_code == 0
    assert verdicts(nights.qualify(cases=(SPEED,)))["n1"] != "qualified"
    assert nights.qualify().exit_code == 0
    assert not nights.node("n1").open_failures


@pytest.mark.parametrize("kept_in", ["history", "previous"])
def test_a_waiver_does_not_clear_a_device(nights, kept_in):
    waivers, last = tuple(Waiver(case, "known") for case in CASES), None

    def qualify(**more):
        nonlocal last
        last = (
            nights.qualify(**more) if kept_in == "history" else nights.fleet(**more).qualify(last)
        )
        return last

    qualify(faults=WRONG, asked=BURN_IN)
    assert qualify(faults=WRONG, asked=BURN_IN, waivers=waivers).exit_code == 0
    assert qualify(faults=WRONG, asked=BURN_IN, waivers=waivers).rounds == 0
    nights.serials |= {"n1": "new", "n2": "S-n1"}
    assert verdicts(qualify(retest=True))["n2"] == "failed"
    assert (qualify(asked=BURN_IN).exit_code, last.faulty_devices) == (0, ())


@EITHER
def test_a_slow_device_is_held_to_the_fleets_speed_in_another_node(tmp_path, command):
    nights = Nights(tmp_path / "history.db", 8)
    getattr(nights, command)(faults={"n1": Fault("slow")})
    nights.members, nights.serials["n2"] = nights.members[2:4], "S-n1"
    assert nights.run(faults=dict.fromkeys(("n2", "n3"), Fault("slow"))).exit_code == 0
    assert nights.verdict("n2") == "failed"
    nights.run()
    assert nights.verdict("n2") == "qualified"


def test_a_slow_node_is_not_cleared_by_a_run_whose_nodes_are_all_as_slow(tmp_path):
    nights = Nights(tmp_path / "history.db", 8)
    nights.qualify(faults={"n1": Fault("slow")})
    nights.members = nights.members[:2]
    assert nights.run(faults=dict.fromkeys(("n0", "n1"), Fault("slow"))).exit_code == 0
    assert nights.verdict("n1") == "failed"
    nights.run()
    assert nights.verdict("n1") == "qualified"


def test_a_link_is_cleared_only_by_its_two_ends_together(nights):
    nights.qualify(links={("n0", "n3"): "corrupting"})
    assert nights.verdict("n0") == "suspect"
    every, nights.members = nights.members, nights.members[:2]
    nights.run()
    assert nights.verdict("n0") == "suspect"
    nights.members = every
    nights.run()
    assert {nights.verdict("n0"), nights.verdict("n3")} == {"qualified"}


@EITHER
@pytest.mark.parametrize("first", ["run", "qualify"])
def test_a_failure_follows_its_device_to_another_node(nights, first, command):
    nights.qualify(asked=BURN_IN)
    getattr(nights, first)(faults=WRONG, asked=BURN_IN, retest=True)
    nights.serials["n1"] = "new"
    assert nights.qualify(asked=BURN_IN).exit_code == 0
    nights.serials["n2"] = "S-n1"
    seen = getattr(nights, command)(retest=True)
    assert command == "run" or verdicts(seen)["n2"] == "failed"
    assert (nights.verdict("n1"), nights.verdict("n2")) == ("qualified", "failed")
    assert f"serial S-n1 failed {DEVICE}" in nights.node("n2").why
    assert nights.qualify(asked=BURN_IN).exit_code == 0
    assert nights.verdict("n2") == "qualified"
    assert not nights.history.earlier().faulty_devices


@EITHER
@pytest.mark.parametrize("then", ["its first node is forgotten", "a run does not use it"])
def test_a_node_that_was_given_a_faulty_device_stays_failed(nights, command, then):
    nights.qualify(faults=WRONG, asked=BURN_IN)
    nights.members, nights.serials["n2"] = nights.members[2:], "S-n1"
    getattr(nights, command)(retest=True)
    if "forgotten" in then:
        nights.history.forget(["n1"])
    else:
        del nights.serials["n2"]
        nights.run()
    assert nights.verdict("n2") == "failed"
    assert [each.serial for each in nights.history.earlier().faulty_devices] == ["S-n1"]


def test_a_node_is_not_blamed_for_a_device_that_failed_after_it_left(nights):
    old = nights.run(False)
    nights.serials |= {"n1": "S-n2", "n2": "new"}
    nights.run(faults=WRONG, asked=BURN_IN)
    nights.history.add([old])
    assert (nights.verdict("n1"), nights.verdict("n2")) == ("failed", "untested")


@EITHER
def test_a_later_report_names_the_device_until_it_is_taken_out(nights, command):
    getattr(nights, command)(faults=WRONG, asked=BURN_IN)
    for _ in range(2):
        assert findings_of(nights.qualify())[0].part == "n1, GPU 0 (serial S-n1)"
    nights.serials["n1"] = "new"
    for _ in range(2):
        assert findings_of(nights.qualify())[0].part == "n1"


def test_a_device_is_followed_through_previous_too(nights):
    failed = nights.fleet(faults=WRONG, asked=BURN_IN).qualify()
    nights.serials |= {"n1": "S-n2", "n2": "S-n1"}
    assert verdicts(nights.fleet(retest=True).qualify(failed))["n2"] == "failed"


def test_a_pass_does_not_stand_once_a_device_is_seen_elsewhere(nights):
    nights.qualify()
    nights.serials["n0"], nights.members = "S-n3", nights.members[:2]
    nights.run()
    assert (nights.verdict("n0"), nights.verdict("n3")) == ("qualified", "untested")
    assert "S-n3 has left it" in nights.node("n3").why
    nights.members = [*nights.members, FleetNode("n3", obstacle="it is cordoned")]
    nights.qualify()
    assert nights.verdict("n0") == "qualified"
    nights.qualify(faults={"n0": Fault("wrong")}, retest=True)
    assert (nights.verdict("n0"), nights.verdict("n3")) == ("failed", "untested")


def test_a_partner_that_has_other_devices_is_judged_anew(nights):
    nights.qualify(faults=WRONG, asked=BURN_IN)
    nights.serials = {name: f"new-{name}" for name in nights.serials}
    fleet = nights.fleet()
    results = fleet.qualify(nights.history.earlier())
    partners = {name for run in fleet.group_runs for name in run.nodes} - {"n1"}
    assert partners
    for node in (node for node in results.nodes if node.name in partners):
        assert node.verdict.value != "qualified" or node.tested == results.started


@pytest.mark.parametrize("seed", range(8))
def test_a_node_stands_qualified_only_after_a_burn_in_since_its_last_failure(tmp_path, seed):
    dice, nights, cleared = random.Random(seed), Nights(tmp_path / "history.db"), True
    for _ in range(10):
        hard, broken = dice.random() < 0.5, dice.random() < 0.4
        command = getattr(nights, dice.choice(["run", "qualify"]))
        command(
            faults=IN_BURN_IN if broken else {}, retest=True, **{"asked": BURN_IN} if hard else {}
        )
        cleared = not broken if hard else cleared
        assert (nights.verdict("n1") == "qualified") == cleared


def test_the_first_releases_results_are_taken_in(nights):
    history, seen = nights.history, []
    for name in ("fleet-failed", "fleet-carried", "fleet-cleared"):
        history.add([loading.read([str(STORED / name)])])
        seen.append((verdicts(history.earlier())["node1"], nights.tested()))
    assert [verdict for verdict, _ in seen] == ["failed", "failed", "qualified"]
    assert len({tested["node0"] for _, tested in seen}) == 1  # it was carried over
    assert all(node.coverage is None for node in history.earlier().nodes)

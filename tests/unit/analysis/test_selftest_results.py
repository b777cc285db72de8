import json
import re
from dataclasses import replace

import pytest

from meshproof.analysis.selftest import as_selftest, catches, split_pair
from meshproof.core.records import InjectedFault
from meshproof.core.results import (
    Case,
    Cause,
    Node,
    NodeVerdict,
    Results,
    Status,
    Suspect,
    SuspectKind,
    Verdict,
)
from meshproof.reports import junit, selftest

ONE, TWO = "family::test_one[dp2-tp2]", "family::test_two[a+b]"


def control(case, status=Status.PASSED):
    return Case(case, status, message="as it is")


def pair(case, fault, status=Status.FAILED, triggered=True):
    return Case(
        f"{case}+{fault}",
        status,
        injected=InjectedFault(fault, "", triggered=triggered),
        culprits=(1,),
    )


def judged_selftest(*cases, problems=()):
    results = Results(
        1,
        "run",
        Verdict.FAIL,
        "cases failed",
        cases=cases,
        suspects=(Suspect(SuspectKind.RANK, ("node0",), (1,), "injected"),),
        nodes=(Node("node0", NodeVerdict.FAILED),),
        problems=problems,
        selftest=True,
    )
    judged = as_selftest(results)
    assert judged.suspects == ()
    assert [node.verdict for node in judged.nodes] == [NodeVerdict.UNTESTED]
    assert "injected on purpose" in judged.caveats[0]
    red = re.search(r"<(failure|error)\b", junit.render(judged))
    assert bool(red) == (judged.verdict is not Verdict.PASS)
    assert re.match(selftest.REPORT.signature, selftest.render(judged).encode())
    return judged


def test_a_plus_in_a_parameter_is_not_a_fault():
    assert split_pair(TWO) == (TWO, "")
    assert split_pair(f"{TWO}+sums") == (TWO, "sums")


def test_it_passes_when_each_fault_is_caught_and_each_check_catches():
    results = judged_selftest(control(ONE), pair(ONE, "sums"), control(TWO), pair(TWO, "sums"))
    assert results.exit_code == 0
    assert json.loads(selftest.render(results)) == {"sums": [ONE, TWO]}


@pytest.mark.parametrize(("cause", "code"), [(Cause.COLLECTIVE, 0), (Cause.DEVICE, 1)])
def test_a_mismatch_in_training_that_lies_in_no_device_must_name_no_rank(cause, code):
    results = judged_selftest(control(ONE), replace(pair(ONE, "sums"), cause=cause))
    assert results.exit_code == code
    assert ("blamed on the wrong rank" in results.reason) == bool(code)


@pytest.mark.parametrize("status", [Status.PASSED, Status.KNOWN])
def test_a_fault_that_slips_through_fails_it(status):
    results = judged_selftest(control(ONE), pair(ONE, "sums"), pair(ONE, "subtle", status))
    assert results.exit_code == 1
    assert f"subtle: slipped through {ONE}" in results.reason
    assert catches(results) == {"subtle": [], "sums": [ONE]}


@pytest.mark.parametrize("tried", [[], [pair(TWO, "sums", Status.PASSED)]])
def test_a_check_that_catches_nothing_fails_it(tried):
    results = judged_selftest(control(ONE), pair(ONE, "sums"), control(TWO), *tried)
    assert results.exit_code == 1
    assert "family::test_two: caught nothing" in results.reason


def test_a_miss_fails_its_check_although_another_case_caught_the_fault():
    results = judged_selftest(
        *(control(ONE), pair(ONE, "sums"), pair(ONE, "subtle")),
        *(control(TWO), pair(TWO, "sums"), pair(TWO, "subtle", Status.PASSED)),
    )
    assert results.exit_code == 1
    assert f"{TWO} missed subtle" in results.reason


def test_a_fault_that_had_to_trigger_and_did_not_fails_it():
    idle = Case(f"{ONE}+bypassed", Status.PASSED, injected=InjectedFault("bypassed", "", due=True))
    results = judged_selftest(control(ONE), pair(ONE, "sums"), idle)
    assert results.exit_code == 1
    assert "bypassed: never triggered" in results.reason


def test_a_check_that_fails_anyway_catches_nothing():
    results = judged_selftest(control(ONE, Status.FAILED), pair(ONE, "sums"))
    assert results.exit_code == 1
    assert "fails with no fault injected" in results.reason
    assert catches(results) == {"sums": []}


@pytest.mark.parametrize(
    "broken", [pair(ONE, "odd", Status.ERROR), pair(ONE, "odd", triggered=False)]
)
def test_an_exception_or_a_failure_that_the_fault_did_not_cause_is_no_catch(broken):
    results = judged_selftest(control(ONE), pair(ONE, "sums"), broken)
    assert results.exit_code == 1
    assert catches(results)["odd"] == []


def test_what_the_world_cannot_hold_is_skipped_and_counted():
    results = judged_selftest(
        *(control(ONE), pair(ONE, "sums"), pair(ONE, "tp", Status.PASSED, triggered=False)),
        *(control(TWO, Status.SKIPPED), pair(TWO, "sums", Status.SKIPPED, triggered=False)),
    )
    assert results.exit_code == 0
    assert results.reason == "1 of 1 fault caught, 1 of 1 check caught one, 2 skipped"
    assert catches(results) == {"sums": [ONE]}


def test_a_run_that_was_cut_short_or_never_began_is_incomplete():
    cut = judged_selftest(control(ONE), pair(ONE, "sums"), pair(ONE, "late", Status.NOT_RUN))
    assert cut.verdict is Verdict.INCOMPLETE
    assert (
        judged_selftest(control(ONE), pair(ONE, "sums"), problems=("evicted",)).reason == "evicted"
    )
    assert judged_selftest(problems=("no image",)).verdict is Verdict.INCOMPLETE


def test_a_users_own_json_is_not_taken_for_the_report():
    assert not re.match(selftest.REPORT.signature, b'{"tests": ["mine"]}')

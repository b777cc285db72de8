"""The release's case ids and fixtures are still there."""

import pytest

from tests.stored import observe
from tests.support import meshproof

CASE_IDS = observe.released("case-ids")


@pytest.mark.parametrize("line", CASE_IDS, ids=lambda line: line.split()[-1].split("=")[-1])
def test_the_releases_cases_are_listed_in_their_order(line):
    before = CASE_IDS[line]
    assert before
    assert [case for case in observe.case_ids(line) if case in before] == before


def test_a_users_checks_still_get_every_documented_fixture(tmp_path):
    world = ("--device=cpu", "--nodes=2", "--ranks-per-node=2", f"--shared-dir={tmp_path}")
    checks = (f"--checks={observe.RELEASE / 'own_checks.py'}", "-m", "own_checks")
    ran = meshproof("run", *world, *checks, "--profile=smoke", "--seed=7", folder=tmp_path)
    assert ran.statuses() == {
        "own_checks::test_world": "passed",
        "own_checks::test_mesh[dp2-tp2]": "passed",
        "own_checks::test_parity_with_defaults[dp2-tp2]": "passed",
        "own_checks::test_parity_with_every_argument[dp2-tp2]": "passed",
        "own_checks::test_parity_fails_a_wrong_model[dp2-tp2]": "failed",
        "own_checks::test_evidence_fails_and_goes_on": "failed",
    }, ran.output
    assert ran.case("every_argument")["bound"] > ran.case("with_defaults")["bound"]
    staged = ran.case("test_evidence")
    assert "staged for rank 3" in staged["message"]
    assert (staged["culprits"], staged["notes"]) == ([3], ["it went on"])

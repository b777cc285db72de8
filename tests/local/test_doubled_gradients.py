import re

import junitparser
import pytest

from tests.support import STAGED, meshproof

CHECKS = [
    "fsdp2_tp::test_mlp_parity",
    "fsdp1_tp::test_training_parity",
    "ddp_tp::test_training_parity",
]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    selection = ["--profile=smoke", "-k", " or ".join([*CHECKS, "are_doubled"])]
    folder = tmp_path_factory.mktemp("doubled")
    return meshproof("run", f"--checks={STAGED / 'doubled.py'}", *selection, folder=folder)


def test_the_run_fails(ran):
    assert ran.code == 1
    assert ran.case("are_doubled")["status"] == "passed"
    assert ran.output.splitlines()[-1].startswith("FAIL ")


@pytest.mark.parametrize("check", CHECKS)
def test_junit_names_the_step_and_the_tensor(ran, check):
    suites = junitparser.JUnitXml.fromfile(str(ran.out / "junit.xml"))
    cases = [c for suite in suites for c in suite if f"{c.classname}::{c.name}".startswith(check)]
    assert cases
    for case in cases:
        (failure,) = case.result
        assert isinstance(failure, junitparser.Failure)
        assert failure.message.startswith("The software: the numbers first go wrong at ")
        assert re.search(r"step 1, gradient of [\w.]+weight: error", failure.message)
        assert failure.message in failure.text
        assert "2.00 times the reference's" in failure.text

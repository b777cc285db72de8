"""What was asked for ran and passed, or the reports say so. One world serves every test here."""

import shutil

import pytest

from tests.support import STAGED, meshproof

SECRETS = {"MY_TOKEN": "zq_Kw81Jd03Lx77Vb25Nm49Tr60Yp18Hs", "MY_PASSWORD": "qz\\w'ö7xk"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unearned")
    shutil.copy(STAGED / "unearned.py", folder / "test_mine.py")  # so that asserts show values
    return meshproof(
        *("run", "--device=cpu", "--nodes=2", "--ranks-per-node=1", "--repeat=2"),
        *("--checks=test_mine.py", f"--checks={STAGED / 'tiny.py'}"),
        *("-m", "test_mine or tniy", "-k", "not slwo"),
        *(f"--env={name}={value}" for name, value in SECRETS.items()),
        folder=folder,
    )


@pytest.mark.parametrize(
    ("name", "status", "said"),
    [
        ("test_marked", "known", "repeat 2, seed 1: wrong from the second"),
        ("test_gives_up_later", "known", "repeat 2, seed 1: not this seed"),
        ("test_skips_later", "skipped", "repeat 2, seed 1: not this seed"),
        ("test_returns_wrong[bool]", "error", "returned False"),
        ("test_returns_wrong[tensor]", "error", "returned False"),
        ("test_returns_harmless[bool]", "passed", ""),
        ("test_returns_harmless[list]", "passed", ""),
        ("test_returns_harmless[tensor]", "passed", ""),
        ("test_thread", "error", "the sum is wrong"),
        ("test_is_running_when_that_fails", "passed", ""),
        ("test_swapped", "error", "the condition first"),
        ("test_in_an_id[hidden]", "passed", ""),
        ("test_in_an_id[hidden2]", "passed", ""),
        ("test_in_an_id[plain]", "passed", ""),
    ],
)
def test_each_case_has_the_status_that_it_earned(ran, name, status, said):
    case = ran.cases[f"test_mine::{name}"]
    assert (case["status"], said in case["message"]) == (status, True), case["message"]


@pytest.mark.parametrize(
    "said",
    [
        "'tniy' in -m matched no case that ran",
        "'slwo' in -k matched no case at all",
        "no case of tiny.py ran",
        "test_mine::TestWithConstructor did not run",
        "a thread failed after the check that started it: ZeroDivisionError",
    ],
)
def test_the_verdict_line_says_what_did_not_run(ran, said):
    assert said in ran.output.splitlines()[-1]


def test_a_class_without_checks_is_not_mentioned(ran):
    assert "TestSettings" not in ran.output


def test_no_part_of_a_secret_is_written(ran):
    assert "[hidden]...[hidden]" in ran.case("test_shortened")["message"]
    files = [file for file in ran.out.rglob("*") if file.is_file()]
    for text in (ran.output, *(file.read_text() for file in files)):
        assert [part for part in ("zq_K", "Vb25", "p18Hs", "qz\\", "7xk") if part in text] == []

"""What a world takes in its stride: mismatches, skips, and whatever its ranks print."""

import re
from xml.etree import ElementTree

import pytest

from tests.support import REPORTS, meshproof, staged

SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return meshproof(
        "run",
        *("--nodes=2", "--ranks-per-node=2", "--max-restarts=0", "--case-timeout=4000"),
        *("--name=noisy", f"--env=STAGED_TOKEN={SECRET}", "--env=STAGED_PLAIN=a b=c"),
        *staged("harmless"),
        folder=tmp_path_factory.mktemp("harmless"),
        env={"PET_NNODES": "7", "PET_STANDALONE": "", "PYTEST_ADDOPTS": "-k nothing"},
    )


@pytest.mark.parametrize(
    ("check", "status", "culprits", "said"),
    [
        ("mismatch_on_one_rank", "failed", [2], "noted on one rank (rank 2)"),
        ("assertion_after", "failed", [3], "<b>&]]> \\x1b[31m\\x00\\ud800 [hidden]"),
        ("everyone_raises", "error", [], "ranks 0-3 raised KeyError"),
        ("test_skipped", "skipped", [], "not today"),
        ("expected_failure", "known", [], "a waiver"),
        ("skip_before_a_failure", "failed", [], "wrong at the end"),
        ("no_text", "passed", [], ""),
        ("compares_nothing", "failed", [], "no rank compared anything"),
        ("noise", "passed", [], ""),
        ("outlast_the_case_timeout", "passed", [], ""),
        ("listens_on_loopback", "passed", [], ""),
        ("environment", "passed", [], ""),
    ],
)
def test_each_case_gets_its_status_without_a_restart(ran, check, status, culprits, said):
    case = ran.case(check)
    assert (case["status"], case["culprits"]) == (status, culprits), case
    assert said in case["message"]


def test_noise_neither_forges_nor_breaks_a_record(ran):
    assert ran.results["problems"] == []


def test_a_log_keeps_head_and_tail_under_the_kubelets_limit(ran):
    log = (ran.out / "logs" / "node-0.log").read_text()
    assert len(log.encode()) < 4 << 20
    assert re.search(r"meshproof: \d+ lines of output were dropped", log)
    assert "[rank 0] the last line" in log
    assert "@ mp1 noisy 0 999 End" in log


def test_no_secret_or_control_character_gets_out(ran):
    files = [*(ran.out / name for name in REPORTS), *(ran.out / "logs").iterdir()]
    for text in (ran.output, *(file.read_text() for file in files)):
        assert SECRET not in text
        assert not re.search("[\x00-\x08\x0b-\x1f]", text)
    assert not ElementTree.parse(ran.out / "junit.xml").findall(".//b")


@pytest.mark.parametrize("source", ["results.json", "logs", "."])
def test_report_gives_the_same_results_again(ran, source, tmp_path):
    again = meshproof("report", ran.out / source, folder=tmp_path)
    assert (again.code, again.results) == (ran.code, ran.results)

"""Hangs, crashes and exceptions on real ranks: who is named, and what becomes of the rest."""

import contextlib
import re

import psutil
import pytest

from tests.support import meshproof, staged

TWO_BY_TWO = ["--nodes=2", "--ranks-per-node=2"]
CAUSES = {
    "hang": "hung in hang (",
    "kill": "was killed by SIGKILL",
    "segfault": "was killed by SIGSEGV",
    "exception": "raised ValueError: staged <trouble>",
    "exit_0": "exited with code 0",
}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    limits = ["--case-timeout=6", "--max-restarts=10"]
    folder = tmp_path_factory.mktemp("troubles")
    return meshproof("run", *TWO_BY_TWO, *staged("troubles"), *limits, folder=folder)


@pytest.mark.parametrize("culprit", [0, 3])
@pytest.mark.parametrize("trouble", CAUSES)
def test_a_trouble_costs_one_case_and_names_its_rank(troubled, trouble, culprit):
    triggered = troubled.case(f"[{trouble}-rank{culprit}-strike]")
    assert (triggered["status"], triggered["culprits"]) == ("error", [culprit])
    assert triggered["message"].startswith(f"rank {culprit} {CAUSES[trouble]}")
    assert troubled.case(f"[{trouble}-rank{culprit}-healthy]")["status"] == "passed"


def test_the_run_fails_with_whole_records(troubled):
    assert troubled.code == 1
    assert troubled.results["reason"].startswith("10 of 20 cases failed")
    assert troubled.results["problems"] == []


def test_ranks_are_grouped_by_stack_with_the_culprit_first(troubled):
    detail = troubled.case("[hang-rank3-strike]")["detail"]
    headings = [line.partition(":")[0] for line in detail.splitlines() if line.startswith("rank")]
    assert headings == ["rank 3 (unfinished)", "ranks 0-2 (waiting)"]
    assert "time.sleep(3600)" in detail


def test_a_segfault_shows_where_it_happened(troubled):
    assert "in segfault" in troubled.case("[segfault-rank0-strike]")["detail"]


@pytest.fixture(scope="module")
def subtle(tmp_path_factory):
    limits = ["--case-timeout=6", "--max-restarts=5"]
    folder = tmp_path_factory.mktemp("subtle")
    return meshproof("run", *TWO_BY_TWO, *staged("subtle"), *limits, folder=folder)


@pytest.mark.parametrize(
    ("check", "status", "culprits", "said"),
    [
        ("skipped_collective", "error", [2], "rank 2 never joined a collective"),
        ("assertion_before", "failed", [1], "wrong on one rank"),
        ("holds_the_interpreter", "error", [1], "rank 1 hung without answering"),
        ("nccl_watchdog", "error", [3], "rank 0: was killed by SIGABRT"),
        ("everyone_hangs", "error", [], "no rank stands out"),
        ("slow_but_healthy", "error", [], "still making progress"),
    ],
)
def test_only_the_evidence_names_a_rank(subtle, check, status, culprits, said):
    case = subtle.case(check)
    assert (case["status"], case["culprits"]) == (status, culprits)
    assert said in case["message"]


def test_a_rank_that_holds_the_interpreter_still_gives_its_stack(subtle):
    culprits_part = subtle.case("holds_the_interpreter")["detail"].partition("(waiting)")[0]
    assert "in test_hang_that_holds" in culprits_part


def test_after_too_many_restarts_the_rest_is_not_run(subtle):
    last = subtle.case("test_last")
    assert (last["status"], last["message"]) == (
        "not_run",
        "gave up after 5 restarts (--max-restarts)",
    )


def test_fail_fast_stops_at_the_first_failure(tmp_path):
    selection = [*staged("troubles"), "-k", "exception and rank0", "--ranks-per-node=1"]
    ran = meshproof("run", *selection, "--fail-fast", folder=tmp_path)
    assert ran.code == 1
    assert list(ran.statuses().values()) == ["error", "not_run"]


@pytest.fixture(scope="module")
def aftermath(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aftermath")
    return meshproof("run", "--ranks-per-node=2", *staged("aftermath"), folder=folder)


def test_a_rank_that_missed_a_new_group_does_not_spoil_the_next_case(aftermath):
    assert aftermath.case("before_a_new_group")["culprits"] == [1]
    assert aftermath.case("afterwards")["status"] == "passed"


def test_a_victim_stays_one_when_its_error_is_wrapped(aftermath):
    assert aftermath.case("is_wrapped")["culprits"] == [1]


def test_a_rank_whose_own_device_failed_is_no_victim_of_the_watchdog(aftermath):
    case = aftermath.case("broken_device")
    assert case["culprits"] == [1]
    assert "uncorrectable ECC error" in case["message"]


def test_no_rank_outlives_its_wrapper(aftermath):
    assert aftermath.case("wrapper_is_killed")["status"] == "error"
    (pid,) = re.findall(r"0\] orphan (\d+)", (aftermath.out / "logs" / "node-0.log").read_text())
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE

import json
import re

import pytest

from tests.support import ROOT, STAGED, meshproof

WORLD = ("--device=cpu", "--nodes=2", "--ranks-per-node=2")
# What four CPU ranks cannot hold. Those that need an accelerator are tried on the stand-in.
BEYOND = {"hybrid::test_hsdp_tp", "hybrid::test_five_way", "device::test_host_bandwidth"}
BEYOND |= {"health::test_before_load", "health::test_after_load"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return meshproof("selftest", *WORLD, folder=tmp_path_factory.mktemp("selftest"))


@pytest.fixture(scope="module")
def catches(ran):
    return json.loads((ran.out / "selftest.json").read_text())


def test_every_fault_is_injected_and_caught_by_each_case_that_it_concerns(ran, catches):
    assert ran.code == 0, ran.output
    assert len(catches) >= 20
    assert all(catches.values())
    others = {name for name, status in ran.statuses().items() if status != "passed"}
    assert others == {"faults::row-remap-failed", *(f"checks::{check}" for check in BEYOND)}
    assert "missed" not in ran.output


def test_every_check_that_the_world_holds_catches_a_fault(catches, tmp_path):
    cases = meshproof("list", *WORLD, "--profile=burn-in", folder=tmp_path).output.splitlines()
    catching = {case for every in catches.values() for case in every}
    assert catching < set(cases)
    idle = {case.partition("[")[0] for case in cases} - {c.partition("[")[0] for c in catching}
    assert idle == BEYOND


def test_the_manual_names_every_check(ran):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    checks = [name.removeprefix("checks::") for name in ran.cases if name.startswith("checks::")]
    assert checks
    assert [check for check in checks if f"`{check}`" not in manual] == []


def test_it_says_so_in_its_reports_and_judges_no_node(ran):
    for report in ("results.json", "summary.md", "report.html"):
        assert "injected on purpose" in (ran.out / report).read_text()
    assert ran.results["suspects"] == []
    assert [node["verdict"] for node in ran.results["nodes"]] == ["untested"] * 2


def test_a_check_that_cannot_fail_is_found_out(tmp_path):
    checks = f"--checks={STAGED / 'blind.py'}"
    ran = meshproof(
        "selftest", "--device=cpu", "--ranks-per-node=2", checks, "-m", "blind", folder=tmp_path
    )
    assert ran.code == 1
    assert ran.case("checks::blind::test_looks")["status"] == "passed"
    assert re.match(r"caught nothing.*missed", ran.case("blind::test_only_runs")["message"])
    assert "slipped through" in ran.case("faults::ddp-all-reduce-sums")["message"]

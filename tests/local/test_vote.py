import subprocess
import sys

import pytest

from meshproof.analysis.votes import NO_PEER
from tests.support import ROOT, STAGED, meshproof, staged

SMALL = ("--device=cpu", "--ranks-per-node=1", "-k", "sdc::test_training[float32]")
CORRUPTING = f"--checks={STAGED / 'corrupting.py'}"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    world = ("--nodes=2", "--ranks-per-node=2")
    return meshproof("run", *world, *staged("votes"), folder=tmp_path_factory.mktemp("votes"))


@pytest.mark.parametrize(
    ("case", "culprits", "operation"),
    [
        ("one_lane", [2], "aten.tanh"),
        ("two_faults", [0, 3], "aten.mm"),
        ("wrong_majority", [0, 1, 3], "aten.mm"),
        ("tie_that_the_host_settles", [0, 1], "aten.mm"),
        ("tie_within_rounding", [], "aten.mm"),
        ("flaky_half", [0, 2], "aten.mm"),
        ("fault_behind_a_flaky_operation", [1], "aten.tanh"),
        ("wrong_digests", [1], "aten.mul"),
        ("flaky_with_no_peer", [3], "aten.mm"),
    ],
)
def test_only_the_bad_ranks_are_named(ran, case, culprits, operation):
    found = ran.case(f"test_{case}")
    assert (found["status"], found["culprits"]) == ("failed", culprits), found["message"]
    assert found["location"]["operation"] == operation
    assert operation in found["message"]
    assert found["disputed"] == ([] if culprits else [0, 1, 2, 3])


def test_a_finding_says_which_elements_and_bits_differ(ran):
    found = ran.case("test_one_lane")
    assert found["location"] | {"module": None} == {
        **{"step": None, "phase": "forward", "module": None, "operation": "aten.tanh"},
        **{"precision": "float32", "shape": [48, 32]},
    }
    for said in ("in bit 2", "at 5 modulo 32", "the bit is always 1", "persistent"):
        assert said in found["detail"]
    assert "transient" in ran.case("test_flaky_with_no_peer")["detail"]


def test_what_is_not_deterministic_anywhere_is_listed_and_passes(ran):
    for case in ("flaky_everywhere", "refused_as_not_deterministic", "healthy_with_no_peer"):
        assert ran.case(f"test_{case}")["status"] == "passed", ran.output
    assert ran.case("precision_that_some_lack")["status"] == "skipped"
    listed = [f"not deterministic, and so not voted on: aten.{name}" for name in ("mm", "mv")]
    assert {*listed, NO_PEER} <= set(ran.results["caveats"])


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    bad = (CORRUPTING, "--env=BAD_NODES=node2")
    folder = tmp_path_factory.mktemp("fleet")
    return meshproof("qualify", "--on=local", "--nodes=4", *SMALL, *bad, folder=folder)


def test_the_fleet_settles_what_a_pair_of_nodes_cannot(fleet):
    verdicts = {node["name"]: node["verdict"] for node in fleet.results["nodes"]}
    assert verdicts == dict.fromkeys(verdicts, "qualified") | {"node2": "failed"}, fleet.output
    found = fleet.case("sdc::")
    assert found["culprits"] == [2]
    assert (found["location"]["step"], found["location"]["phase"]) == (1, "backward")
    assert "aten.silu_backward" in found["message"]


def test_the_reproducer_needs_only_torch_and_tells_a_bad_device_from_a_good_one(fleet):
    script = fleet.out / "reproduce-1.py"
    assert "meshproof" not in script.read_text().partition("\n")[2]
    both = f"""
import contextlib, os, runpy, sys
def run():
    sys.argv = ["reproduce-1.py", "cpu", "2"]
    with contextlib.suppress(SystemExit):
        runpy.run_path({str(script)!r})
run()
os.environ.update(MESHPROOF_NODE_NAME="bad", BAD_NODES="bad")
kept = runpy.run_path({str(STAGED / "corrupting.py")!r})
run()
"""
    done = subprocess.run([sys.executable, "-c", both], capture_output=True, text=True, cwd=ROOT)
    counts = [line for line in done.stdout.splitlines() if line.startswith("wrong in")]
    assert counts == ["wrong in 0 of 2 runs", "wrong in 2 of 2 runs"], done.stderr


def test_a_node_tested_alone_is_held_against_the_digests_of_a_baseline(fleet, tmp_path):
    stored = f"--baseline={fleet.out / 'results.json'}"
    ran = meshproof("run", *SMALL, CORRUPTING, "--env=BAD_NODES=node0", stored, folder=tmp_path)
    assert ran.case("sdc::")["culprits"] == [0], ran.output
    assert [node["verdict"] for node in ran.results["nodes"]] == ["failed"]
    assert NO_PEER not in ran.results["caveats"]
    again = meshproof("report", ran.out / "logs", folder=tmp_path / "again")
    assert again.case("sdc::") == ran.case("sdc::")

"""`--previous` with the release's files, in which node1 failed device::test_matmul[float32]."""

import pytest

from tests.stored.observe import RELEASE
from tests.support import meshproof

FAILED, ANOTHER = "test_matmul[float32]", "test_matmul[bfloat16]"
# The first has the red case. The second has been through a run without it, and has only a note.
CHAIN = {"fleet-failed": 1, "fleet-carried": 2}  # with how many runs have found the node bad


def qualify(previous, check, folder):
    fleet = ("--on=local", "--device=cpu", "--ranks-per-node=1", f"--previous={previous}")
    return meshproof("qualify", *fleet, "-k", check, folder=folder)


def verdicts(ran):
    return {node["name"]: node["verdict"] for node in ran.results["nodes"]}


def history(ran):
    return [past["verdict"] for past in ran.results["nodes"][1]["history"]]


@pytest.mark.parametrize("earlier", CHAIN)
def test_the_node_stays_failed_while_its_check_is_left_out(earlier, tmp_path):
    ran = qualify(RELEASE / earlier / "results.json", ANOTHER, tmp_path)
    assert ran.case(ANOTHER)["status"] == "passed", ran.output
    assert (ran.code, verdicts(ran)) == (1, {"node0": "qualified", "node1": "failed"})
    assert FAILED in ran.results["nodes"][1]["why"]
    assert history(ran) == ["failed"] * CHAIN[earlier]
    assert [suspect["nodes"] for suspect in ran.results["suspects"]] == [["node1"]]
    assert (ran.out / "bad-nodes.txt").read_text() == "node1\n"


def test_the_node_is_cleared_by_its_check(tmp_path):
    ran = qualify(RELEASE / "fleet-carried" / "results.json", FAILED, tmp_path)
    assert ran.code == 0, ran.output
    assert verdicts(ran) == {"node0": "qualified", "node1": "qualified"}
    assert history(ran) == ["failed", "failed"]
    assert ran.results["suspects"] == []

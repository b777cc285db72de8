import pytest

from tests.support import meshproof, staged


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    world = ("--nodes=2", "--ranks-per-node=2")
    return meshproof("run", *world, *staged("audits"), folder=tmp_path_factory.mktemp("audits"))


@pytest.mark.parametrize(
    ("case", "cause", "said"),
    [
        ("wrong_plan", "software", "so the plan is at fault"),
        ("wrong_kernel_everywhere", "software", "aten.gelu_backward (float32) is off by"),
        ("changed_in_a_collective", "collective", "an all-reduce among ranks 0-1 gave 1 of"),
        ("changed_in_an_all_to_all", "collective", "rank 1 did not get what rank 0 sent"),
        ("changed_in_a_send", "collective", "rank 1 did not get what rank 2 sent"),
        ("sends_of_a_wrong_plan", "software", "so the plan is at fault"),
        ("once", None, "it passed when run again"),
    ],
)
def test_a_mismatch_that_no_device_made_says_where_it_came_from(ran, case, cause, said):
    found = ran.case(f"test_{case}")
    assert (found["status"], found["cause"]) == ("failed", cause), found["message"]
    assert said in found["message"]
    if cause:
        assert found["culprits"] == []


def test_a_wrong_operation_is_pinned_to_its_rank_although_it_spread_to_all(ran):
    found = ran.case("test_wrong_device")
    assert (found["culprits"], found["cause"]) == ([3], "device"), found["message"]
    assert (found["location"]["operation"], found["location"]["phase"]) == (
        "aten.gelu_backward",
        "backward",
    )
    assert [suspect["ranks"] for suspect in ran.results["suspects"]] == [[3]]
    assert ran.results["nodes"][1]["verdict"] == "failed"

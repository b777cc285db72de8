"""The family by itself, on two nodes of which one holds the other up."""

import pytest

from meshproof.core.measurements import OF_A_LAYER, OF_WORLD, TOKENS
from tests.support import STAGED, meshproof


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return meshproof(
        *("run", "--device=cpu", "--nodes=2", "--ranks-per-node=1"),
        *(f"--checks={STAGED / 'straggler.py'}", "-mthroughput or straggler"),
        *(f"--expect={TOKENS}>=1e12", "--expect=scaling_efficiency>=0"),
        folder=tmp_path_factory.mktemp("throughput"),
    )


def test_the_straggler_is_named_and_the_rank_that_waited_is_not(ran):
    failed = {name: c["culprits"] for name, c in ran.cases.items() if c["status"] != "passed"}
    assert failed == {"throughput::test_compute": [1], f"expect::{TOKENS}>=1e12": []}
    assert [node["verdict"] for node in ran.results["nodes"]] == ["untested", "failed"]


def test_every_figure_is_recorded_and_the_steps_are_plotted(ran):
    for rank in ran.results["ranks"]:
        assert set(rank["figures"]) == {*OF_A_LAYER, *OF_WORLD}
    steps, first = ran.results["steps"], ran.results["ranks"][0]["figures"]
    tokens = 16 * len(steps["seconds"])
    assert first[TOKENS] == pytest.approx(tokens / sum(steps["seconds"]), rel=0.01)
    assert steps["within_node"]
    assert "Training steps" in (ran.out / "report.html").read_text()

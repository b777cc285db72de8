"""One bad rank among 2 x 2: it is named alone, and only its node is condemned."""

import pytest

from tests.support import STAGED, meshproof

SOME_OF_EACH = (
    "test_matmul[float32] or test_matmul_throughput or test_pairs or world-all_reduce_sum "
    "or node-all_gather or world-send_receive or ddp_tp::test_training_parity"
)


def run_with(fault, folder, *more, keyword=SOME_OF_EACH):
    world = ("--device=cpu", "--nodes=2", "--ranks-per-node=2", "--max-bytes=2MiB")
    staged = (f"--checks={STAGED / 'bad_rank.py'}", f"--env=BAD_RANK={fault}")
    return meshproof("run", *world, *staged, "-k", keyword, *more, folder=folder)


@pytest.mark.parametrize(
    ("fault", "rank", "first", "said"),
    [
        ("miscompute", 3, "test_matmul[", "1 of 36864 values is wrong"),
        ("flip_received", 0, "test_pairs", "bytes from rank 1: 1 of 524288 values is wrong"),
        ("flip_sent", 3, "test_pairs", "bytes from rank 3: 1 of 524288 values is wrong"),
        ("slow_device", 1, "test_matmul_throughput", "slower than its peers"),
        ("slow_nic", 2, "test_pairs", "also when measured again alone"),
    ],
)
def test_a_bad_rank_is_named_alone(tmp_path, fault, rank, first, said):
    ran = run_with(f"{fault}:{rank}", tmp_path)
    assert ran.code == 1, ran.output
    red = [case for case in ran.results["cases"] if case["status"] != "passed"]
    assert first in red[0]["id"]
    assert said in red[0]["message"]
    assert {tuple(case["culprits"]) for case in red} == {(rank,)}
    assert [(s["kind"], s["ranks"]) for s in ran.results["suspects"]] == [("rank", [rank])]
    verdicts = [node["verdict"] for node in ran.results["nodes"]]
    assert verdicts == ["failed" if node == rank // 2 else "untested" for node in range(2)]
    if fault == "miscompute":
        assert "persistent" in red[0]["message"]
        assert "rank 3 also failed device::" in ran.case("ddp_tp")["message"]


def test_a_dead_link_costs_one_step_and_makes_both_ends_suspect(tmp_path):
    keyword = "test_pairs or test_transport"
    expect = ("--expect=transport=socket", "--expect=devices=2", "--expect=torch>=2.11")
    ran = run_with("dead_link:3", tmp_path, "--case-timeout=15", *expect, keyword=keyword)
    assert list(ran.statuses().values()) == ["failed", *["passed"] * 4], ran.output
    assert "ranks 1 and 3 cannot exchange data: Timed out" in ran.case("test_pairs")["message"]
    (suspect,) = ran.results["suspects"]
    assert (suspect["kind"], suspect["ranks"]) == ("link", [1, 3])
    assert [node["verdict"] for node in ran.results["nodes"]] == ["suspect"] * 2

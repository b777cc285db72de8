"""The whole standard profile, on two nodes of two ranks that share no storage."""

from collections import Counter

import pytest

from meshproof.core.measurements import METRICS
from tests.support import meshproof

WORLD = ("--device=cpu", "--nodes=2", "--ranks-per-node=2")
CORE = {
    "fsdp2_tp::test_mlp_parity": 12,
    "fsdp2_tp::test_transformer_parity": 2,
    "fsdp2_tp::test_cpu_offload": 2,
    "fsdp2_tp::test_checkpoint_resume": 8,
    "fsdp2_tp::test_full_state_dict": 1,
    "ddp_tp::test_training_parity": 1,
    "fsdp1_tp::test_extension": 3,
    "fsdp1_tp::test_training_parity": 3,
    "fsdp1_tp::test_state_dict": 2,
    "fsdp1_tp::test_load_state_dict": 2,
    "fsdp1_tp::test_optim_state_dict": 4,
    "fsdp1_tp::test_full_state_dict": 2,
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return meshproof("run", *WORLD, folder=tmp_path_factory.mktemp("standard"))


def listed(folder, *arguments):
    return meshproof("list", *WORLD, *arguments, folder=folder).output.splitlines()


def test_it_passes_and_skips_only_what_four_cpu_ranks_cannot_hold(ran):
    assert ran.code == 0, ran.output
    skipped = [name for name, status in ran.statuses().items() if status == "skipped"]
    assert skipped == [
        "health::test_before_load[no_device]",
        "device::test_host_bandwidth",
        "sdc::test_training[tf32]",
        "sdc::test_operations[tf32]",
        "hybrid::test_hsdp_tp[no_mesh]",
        "hybrid::test_five_way[no_mesh]",
        "health::test_after_load[no_device]",
    ]
    assert "three factors" in ran.case("hsdp_tp")["message"]


def test_only_the_listed_torch_faults_are_known_and_they_blame_nobody(ran):
    assert {name for name, status in ran.statuses().items() if status == "known"} == {
        "ddp_tp::test_state_dict[dp2-tp2]",
        "fsdp1_tp::test_optim_state_dict[dp2-tp2-load-even]",
        "fsdp1_tp::test_optim_state_dict[dp2-tp2-load-uneven]",
        "fsdp1_tp::test_full_state_dict[dp2-tp2-optimizer]",
        "hybrid::test_fsdp1_hybrid_one_shard[rep4-dp1-tp1]",
        "hybrid::test_pipeline_over_ddp[pp2-dp2-tp1-zero_bubble]",
        "hybrid::test_pipeline_over_ddp[pp2-dp2-tp1-zero_bubble_v]",
        "hybrid::test_pipeline_over_ddp[pp2-dp2-tp1-dual_pipe_v]",
        "hybrid::test_pipeline_accumulation_scaled[pp2-dp2-tp1]",
        "recipes::test_replicate[dp2-tp2-ddp]",
    }
    assert ran.results["suspects"] == []
    assert {node["verdict"] for node in ran.results["nodes"]} == {"qualified"}


def test_each_comparison_records_its_error_well_within_its_bound(ran):
    for name, case in ran.cases.items():
        exact = ("extension", "masks", "fabric::", "test_copies", "test_memory", "[float64]")
        exact += ("test_tokens",)
        if case["status"] == "passed" and not any(part in name for part in (*exact, "sdc::")):
            few_bits = "test_muon" in name or "test_float8" in name
            assert 0 < case["error"] < case["bound"] / (2 if few_bits else 4), name


def test_the_hardware_is_tested_first_and_its_figures_are_recorded(ran):
    families = list(dict.fromkeys(name.partition("::")[0] for name in ran.cases))
    assert families[:5] == ["health", "device", "sdc", "throughput", "fabric"]
    for rank in ran.results["ranks"]:
        assert set(rank["figures"]) == set(METRICS) - {"rdma_rate", "host_bandwidth"}
        assert rank["facts"]["transport"] == "socket"
    assert len(ran.results["curves"]) == 14
    assert {curve["sizes"][-1] for curve in ran.results["curves"]} == {16 << 20}
    (sweep,) = ran.results["sweeps"]
    assert [[figure > 0 for figure in row] for row in sweep["bandwidths"]] == [[0, 1], [1, 0]]


def test_checkpoints_say_that_no_storage_was_tested(ran):
    assert "without --shared-dir" in ran.case("test_async_save")["notes"][0]


def test_core_marks_the_2d_set(ran, tmp_path):
    core = listed(tmp_path, "-m", "core")
    assert Counter(case.partition("[")[0] for case in core) == CORE
    assert set(core) < set(ran.cases)


def test_smoke_has_a_case_or_two_of_each_family(ran, tmp_path):
    families = Counter(case.partition("::")[0] for case in listed(tmp_path, "--profile=smoke"))
    assert set(families) == {case.partition("::")[0] for case in ran.cases} - {"throughput"}
    assert max(families.values()) <= 2
    assert "compile" not in families

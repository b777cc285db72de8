"""Who is named for the errors of CUDA and NCCL, staged on real ranks."""

import pytest

from tests.support import meshproof, staged

WORLD = ("--nodes=3", "--ranks-per-node=1", "--case-timeout=60")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nccl")
    return meshproof("run", *WORLD, *staged("nccl_errors"), folder=folder)


def test_an_error_of_its_own_device_names_the_rank_that_the_watchdog_aborts(ran):
    case = ran.case("ecc_in_the_watchdog")
    assert case["culprits"] == [1], ran.output
    assert "CUDA error: uncorrectable ECC error encountered" in case["message"]


def test_an_error_of_its_own_machine_names_the_rank(ran):
    case = ran.case("cannot_register_memory")
    assert case["culprits"] == [2], ran.output
    assert "ibv_reg_mr_iova2" in case["message"]


def test_nccls_first_warning_is_the_message(ran):
    case = ran.case("retries_exceeded")
    assert case["culprits"] == []
    for said in ("rank 1: NCCL warned", "peer 192.0.2.12", "status=12", "hca mlx5_3"):
        assert said in case["message"]


def test_an_error_of_an_nvlink_domain_names_its_nodes_and_no_rank(ran):
    assert ran.case("nvlink_domain")["culprits"] == []
    (shared,) = (each for each in ran.results["suspects"] if "nvlink_domain" in each["why"])
    assert (shared["nodes"], shared["ranks"]) == (["node0", "node1"], [])

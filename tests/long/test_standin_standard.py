"""The standard profile on the stand-in accelerator, which holds every check to a GPU's rules."""

import pytest

from tests.standins import nvml
from tests.support import meshproof

SKIPS = {
    "device::test_matmul[float8]": "does not compute in",
    "sdc::test_training[float8]": "does not compute in",
    "sdc::test_operations[float8]": "does not compute in",
    "fabric::test_transport": "sccl did not say which transport",
    "hybrid::test_hsdp_tp[no_mesh]": "three factors",
    "hybrid::test_five_way[no_mesh]": "16 ranks",
    "recipes::test_float8[dp4-tp1]": "does not compute in",
    "health::test_before_load[rdma_ports]": "no RDMA port",
    "health::test_after_load[rdma_ports]": "no RDMA port",
    "health::test_after_load[rdma_errors]": "no RDMA port",
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory, standin, nvml_library):
    folder = tmp_path_factory.mktemp("standin")
    driver = nvml.Driver(folder / "nvml.txt", nvml_library)
    driver.set(**nvml.HEALTHY)
    environment = standin | driver.environment() | {"STANDIN_DEVICES": "4"}
    return meshproof("run", "--nodes=2", "--ranks-per-node=2", folder=folder, env=environment)


def test_it_passes_with_a_device_for_each_rank(ran):
    assert ran.code == 0, ran.output
    ranks = ran.results["ranks"]
    assert [rank["device"] for rank in ranks] == [f"standin:{n}" for n in range(4)]
    as_nvml_has_them = [f"GPU-standin-{n}" for n in range(4)]
    assert [rank["facts"]["device_uuid"] for rank in ranks] == as_nvml_has_them
    assert {rank["facts"]["backend"] for rank in ranks} == {"sccl"}
    assert ran.results["suspects"] == ran.results["caveats"] == []


def test_it_skips_only_what_the_standin_or_four_ranks_cannot_do(ran):
    skipped = {
        name: case["message"] for name, case in ran.cases.items() if case["status"] == "skipped"
    }
    assert set(skipped) == set(SKIPS)
    for name, why in SKIPS.items():
        assert why in skipped[name]


def test_the_hardware_checks_are_cut_down(ran):
    assert {curve["sizes"][-1] for curve in ran.results["curves"]} == {4 << 20}

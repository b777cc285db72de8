"""Sick, dead and hung GPUs in real runs, on the stand-ins for the accelerator, NVML and /sys."""

import os
import socket

import pytest

from tests.standins import sysfs
from tests.standins.nvml import NOT_SUPPORTED
from tests.support import NODE, REPORTS, STAGED, Running, meshproof

TWO_BY_TWO = ("--nodes=2", "--ranks-per-node=2")
ERROR_802 = (
    "CUDA initialization: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet "
    "initialized (Triggered internally at /pytorch/c10/cuda/CUDAFunctions.cpp:119.)"
)


@pytest.fixture
def machines(tmp_path):
    return tmp_path / "machines"


@pytest.fixture
def staged(standin, driver, machines):
    paths = os.pathsep.join([str(STAGED / "site"), standin["PYTHONPATH"]])
    own = {"PYTHONPATH": paths, "STAGED_MACHINES": str(machines), "STANDIN_DEVICES": "4"}
    return standin | driver.environment() | own


@pytest.fixture
def on_standins(staged, tmp_path):
    return lambda *arguments, **more: meshproof(*arguments, folder=tmp_path, env=staged | more)


def verdicts(ran):
    return [node["verdict"] for node in ran.results["nodes"]]


def allow_locking(root):
    sysfs.write(root, {"proc/self/status": "CapEff:\t0000000000004000"})


def test_each_sick_part_is_named_with_its_serial_and_no_healthy_one(on_standins, driver, machines):
    driver.set(3, remap_failed=1, remap_pending=1, rows_uncorrected=9, ecc_uncorrected=4)
    driver.set(2, slowdowns=0xC8)
    driver.set(1, pcie_width=4)
    for node in ("node0", "node1"):
        sysfs.add_ports(machines / node, [{**sysfs.EFA, "link_downed": 40}])
        allow_locking(machines / node)
    chosen = ("--profile=smoke", "-m", "health or device or fabric", "--expect=transport=rdma")
    ran = on_standins("run", *TWO_BY_TWO, *chosen, f"--checks={STAGED / 'sick_parts.py'}")

    assert (ran.code, verdicts(ran)) == (1, ["failed", "failed"]), ran.output
    red = {name: case["culprits"] for name, case in ran.cases.items() if case["status"] == "failed"}
    assert red == {
        "health::test_before_load[ecc]": [3],
        "health::test_before_load[row_remap]": [3],
        "health::test_after_load[ecc]": [3],
        "health::test_after_load[row_remap]": [3],
        "health::test_after_load[throttling]": [2],
        "health::test_after_load[pcie_link]": [1],
        "health::test_after_load[rdma_errors]": [],
        "expect::transport=rdma": [],
    }
    whys = {(s["kind"], *s["nodes"], *s["ranks"]): s["why"] for s in ran.results["suspects"]}
    assert list(whys) == [
        *(("rank", "node1", 3), ("rank", "node1", 2), ("rank", "node0", 1), ("nic", "node1"))
    ]
    for why, said in zip(
        whys.values(),
        (
            ("serial 1653", "4 uncorrected ECC errors", "remap has failed", "remap is pending"),
            ("serial 1652", "hardware thermal slowdown", "power brake"),
            ("serial 1651", "4 of 16 lanes"),
            ("mlx5_0/1", "link_downed +3"),
        ),
        strict=True,
    ):
        assert all(part in why for part in said), why
    assert "ofi provider tcp" in ran.case("expect::")["message"]
    families = [name.partition("::")[0] for name in ran.cases if "expect" not in name]
    assert families[0] == families[-1] == "health"


def test_a_warning_is_a_caveat_of_its_node_in_every_report_and_a_rule_can_be_waived(
    on_standins, driver, tmp_path
):
    driver.set(3, slowdowns=0x20)
    driver.set(0, pcie_width=4, rows_uncorrected=600)
    driver.set(1, recovery_action=NOT_SUPPORTED)
    (tmp_path / "site.yaml").write_text(
        "waivers:\n"
        "  - {case: 'health::*[pcie_link]', reason: a narrow slot}\n"
        "  - {case: 'health::*[row_remap]', reason: watched by the vendor}\n"
    )
    ran = on_standins("run", *TWO_BY_TWO, "-m", "health", "--repeat=2", "--config=site.yaml")

    assert (ran.code, verdicts(ran)) == (0, ["qualified"] * 2), ran.output
    throttled = "GPU 3 (serial 1653): throttled during the run: thermal slowdown"
    unread = "the health rule recovery was not read: Not Supported"
    assert [node["warnings"] for node in ran.results["nodes"]] == [[unread], [throttled]]
    reports = [(ran.out / name).read_text() for name in REPORTS if name != "metrics.prom"]
    for text in (ran.output.splitlines()[-1], *reports):
        assert f"node1: {throttled}" in text
    assert ran.case("[pcie_link]")["status"] == "known"
    assert "waived the warnings of health::test_before_load[row_remap]" in ran.output


def test_selftest_shows_that_the_health_checks_can_fail(on_standins):
    ran = on_standins("selftest", "--ranks-per-node=2", "-k", "row-remap-failed or host_bandwidth")
    assert ran.code == 0, ran.output
    assert "2 of 2 faults caught, 3 of 3 checks caught one" in ran.output


def test_a_hung_device_is_pinned_to_its_rank_and_an_xid_outlives_it(on_standins):
    chosen = (f"--checks={STAGED / 'hung_device.py'}", "-k", "hung_device or [xid]")
    ran = on_standins("run", "--ranks-per-node=2", *chosen, "--case-timeout=5", "--max-restarts=4")

    assert [case["culprits"] for case in ran.results["cases"]] == [[1]] * 5, ran.output
    assert "rank 1 hung in synchronize" in ran.case("[synchronize]")["message"]
    assert "rank 1 hung in compare_then_meet" in ran.case("[compare_then_meet]")["message"]
    assert "rank 1 hung in stuck_hook" in ran.case("test_backward")["message"]
    assert "(serial 1651): Xid 79 during the run" in ran.case("[xid]")["message"]


def test_a_driver_that_does_not_start_fails_its_node_and_never_makes_a_cpu_run(
    on_standins, machines
):
    sysfs.write(machines / "node0", {"cuda_warning": ERROR_802})
    ran = on_standins("run", STAGED_NODE="node0")
    assert (ran.code, verdicts(ran), ran.results["ranks"]) == (1, ["failed"], []), ran.output
    last = ran.output.splitlines()[-1]
    assert last.startswith("FAIL node0: ")
    assert "Error 802: system not yet initialized. Read node0's kernel log" in last


def test_a_device_that_is_listed_and_runs_nothing_fails_its_node(on_standins):
    ran = on_standins("run", "--nodes=2", "--ranks-per-node=1", STANDIN_BROKEN="1")
    assert (ran.code, verdicts(ran)) == (1, ["untested", "failed"]), ran.output
    assert ran.case("before_load[driver]")["culprits"] == [1]
    assert "device 1 is busy or unavailable" in ran.results["reason"]


def test_qualify_fails_dead_and_sick_nodes_and_keeps_the_warnings_of_the_rest(
    on_standins, driver, machines
):
    sysfs.write(machines / "node0", {"cuda_warning": ERROR_802})
    driver.set(3, remap_failed=1)
    driver.set(2, rows_uncorrected=600)
    ran = on_standins("qualify", "--on=local", "--nodes=4", "-k", "test_before_load")

    assert verdicts(ran) == ["failed", "qualified", "qualified", "failed"], ran.output
    assert (ran.out / "bad-nodes.txt").read_text().split() == ["node0", "node3"]
    dead, _, warned, sick = ran.results["nodes"]
    assert "Error 802" in dead["why"]
    assert "serial 1653" in sick["why"]
    assert f"node2: {warned['warnings'][0]}" in ran.results["caveats"]
    assert [each for each in ran.results["caveats"] if "accelerators per machine" in each] == [
        "only 3 of 4 accelerators per machine were tested"
    ]


def test_too_little_locked_memory_stops_the_run_before_its_first_case(staged, machines, tmp_path):
    for node in ("node0", "node1"):
        sysfs.add_ports(machines / node, [sysfs.IB])
    allow_locking(machines / "node0")
    sysfs.write(machines / "node1", {"memlock": 65536})
    with socket.create_server(("127.0.0.1", 0)) as free:
        world = ("--nodes=2", "--address=127.0.0.1", f"--port={free.getsockname()[1]}")
    nodes = [
        Running([*world, f"--node-rank={n}", f"--name=node{n}"], tmp_path / str(n), staged, NODE)
        for n in range(2)
    ]
    assert [node.finish().code for node in nodes] == [3, 3]
    ran = meshproof("report", *(node.log for node in nodes), folder=tmp_path)
    assert (ran.code, ran.cases, verdicts(ran)) == (3, {}, ["untested"] * 2), ran.output
    assert ran.results["reason"].startswith("node1: the locked-memory limit of 64 KiB is too low")
    assert "--lock-memory" in ran.results["reason"]


def test_one_gpu_is_tested_by_default_and_shared_if_more_ranks_are_asked_for(on_standins):
    chosen = ("--profile=smoke", "-m", "ddp_tp")
    alone = on_standins("run", *chosen, STANDIN_DEVICES="1")
    assert (alone.code, [rank["device"] for rank in alone.results["ranks"]]) == (0, ["standin:0"])
    shared = on_standins("run", *chosen, "--nodes=2", STANDIN_DEVICES="1")
    assert (shared.code, [rank["device"] for rank in shared.results["ranks"]]) == (
        0,
        ["standin:0"] * 2,
    )
    assert "the ranks shared one accelerator" in shared.output.splitlines()[-1]

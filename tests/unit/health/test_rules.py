"""Each health rule, through the real `nvidia-ml-py` on the stand-ins for NVML and /sys."""

import ctypes
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.analysis.device_names import name_on_node
from meshproof.core.results import Rank
from meshproof.health import nvml, presence, rdma
from meshproof.health.monitor import AFTER_LOAD, BEFORE_LOAD, Monitor
from tests.standins import sysfs
from tests.standins.nvml import ALL_LINKS, LOST, NOT_SUPPORTED
from tests.standins.sysfs import DOWN, EFA, FRONT, IB, ROCE

FATAL, WARNING = True, False
NO_SWITCH = {"nvswitch": 0, "fabric_state": 0}
PCIE_CARD = {**NO_SWITCH, "nvlinks_up": 0}


@pytest.fixture
def driver(driver, monkeypatch):
    ctypes.CDLL(driver.library)  # so that it is found by its name
    monkeypatch.setenv("STANDIN_NVML", str(driver.file))
    return driver


@pytest.fixture
def watch(driver, root, tmp_path):
    made = []

    def start(choice=""):
        made.append(Monitor(nvml.Gpu("standin-1"), choice, tmp_path / "saved"))
        return made[-1]

    yield start
    for monitor in made:
        monitor.gpu = None  # which ends its thread


def load(monitor, samples=2):
    for _ in range(samples):
        with monitor.under_load():
            pass


def found(monitor):
    """By rule, for those that find anything."""
    every = {rule: monitor.judge(rule).findings for rule in AFTER_LOAD}
    return {rule: findings for rule, findings in every.items() if findings}


SICK = [
    ("recovery", {"recovery_action": 1}, FATAL, "a reset of the GPU"),
    ("recovery", {"recovery_action": 2}, FATAL, "a reboot of the node"),
    ("recovery", {"recovery_action": 99}, FATAL, "recovery action 99"),
    ("ecc", {"ecc_uncorrected": 12}, FATAL, "12 uncorrected ECC errors"),
    ("ecc", {"sram_uncorrected": 1}, FATAL, "1 uncorrected ECC error "),
    ("ecc", {"ecc_corrected": 20_000_001}, FATAL, "20000001 corrected"),
    ("ecc", {"sram_corrected": 10_001}, FATAL, "in SRAM"),
    ("row_remap", {"remap_failed": 1}, FATAL, "has failed"),
    ("row_remap", {"remap_pending": 1}, FATAL, "is pending"),
    ("row_remap", {"rows_uncorrected": 512}, WARNING, "512 rows"),
    ("row_remap", {"remap_failed": NOT_SUPPORTED, "retirement_pending": 1}, FATAL, "of a page"),
    ("nvlink", {"nvlinks_up": ALL_LINKS - (1 << 5)}, FATAL, "17 of 18 NVLinks are up (down: 5)"),
    ("nvlink", {"nvlinks_up": 0}, FATAL, "0 of 18"),
    ("fabric_manager", {"fabric_state": 1}, FATAL, "has not begun"),
    ("fabric_manager", {"fabric_state": 2}, FATAL, "has not finished"),
    ("fabric_manager", {"fabric_status": 999}, FATAL, "status 999"),
    ("fabric_manager", {"degraded_bandwidth": 1}, FATAL, "degraded bandwidth"),
    ("fabric_manager", {"unhealthy_route": 1}, FATAL, "unhealthy route"),
    ("fabric_manager", {"too_few_links": 1}, FATAL, "an incorrect configuration"),
    ("fabric_manager", {"no_partition": 1}, FATAL, "in no partition"),
    ("nvlink", {"nvlink_count": 17}, FATAL, "17 of 18"),
    ("pcie_link", {"pcie_generation": 4}, FATAL, "generation 4 of 5"),
    ("xid", {"xid": 79}, FATAL, "Xid 79 during the run, fell off the bus"),
    ("xid", {"xid": 61}, FATAL, "Xid 61"),
    ("xid", {"xid": 94}, WARNING, "contained ECC error"),
    ("xid", {"xid": 31}, WARNING, "a program can cause"),
    ("throttling", {"slowdowns": 0xC8}, FATAL, "hardware thermal slowdown, power brake"),
    ("throttling", {"slowdowns": 0x20}, WARNING, "thermal slowdown"),
    ("throttling", {"power_brake_ns": 5}, WARNING, "power brake"),
    ("pcie_link", {"pcie_width": 4}, FATAL, "4 of 16 lanes"),
    ("pcie_link", {"pcie_width": 8}, FATAL, "8 of 16 lanes"),
    ("pcie_link", {"pcie_generation": 3}, FATAL, "generation 3 of 5"),
    ("pcie_replays", {"pcie_replays": 900 + 500}, WARNING, "500 PCIe replays"),
    ("nvlink_errors", {"nvlink_replays": 4}, FATAL, "1 NVLink replay"),
    ("nvlink_errors", {"nvlink_recoveries": 2}, FATAL, "recovery 2 times"),
    ("nvlink_errors", {"nvlink_crc_errors": 100_000}, FATAL, "100000 NVLink CRC errors"),
]


@pytest.mark.parametrize(("rule", "change", "fatal", "said"), SICK, ids=str)
def test_a_sick_gpu_breaks_that_rule_alone_and_is_named(driver, watch, rule, change, fatal, said):
    monitor = watch()
    driver.set(1, **change)
    load(monitor)
    ((broken, (finding,)),) = found(monitor).items()
    assert (broken, finding.fatal, finding.part) == (rule, fatal, "GPU 1 (serial 1651)")
    assert said in finding.text


@pytest.mark.parametrize(("rule", "change"), [c[:2] for c in SICK if c[0] in BEFORE_LOAD], ids=str)
def test_a_fault_that_stood_before_the_run_is_found_with_no_load(driver, watch, rule, change):
    driver.set(1, **change)
    assert watch().judge(rule).findings


def test_every_rule_has_a_case_that_breaks_it():
    own_tests = {"driver", "rdma_ports", "rdma_errors"}
    assert {rule for rule, *_ in SICK} | own_tests == set(AFTER_LOAD)


HEALTHY = {
    "an NVSwitch board at its power cap": ({}, {}),
    "another GPU is the sick one": ({}, {"gpu": 2, "remap_failed": 1, "nvlinks_up": 0, "xid": 79}),
    "another GPU is lost": ({}, {"gpu": 2, "*": LOST}),
    "PCIe cards with no bridge": (PCIE_CARD, {}),
    "cards with no NVLink at all": ({**NO_SWITCH, "nvlink_count": NOT_SUPPORTED}, {}),
    "cards whose bridges use 12 of 18 links": ({**NO_SWITCH, "nvlinks_up": 0xFFF}, {}),
    "a virtual machine with one GPU": ({"nvlinks_up": 0, "fabric_state": 2, "count": 2}, "alone"),
    "a fabric that says it is not supported": ({"fabric_status": 3}, {}),
    "MIG": ({"mig": 1, "nvlinks_up": 0}, {}),
    "Grace, with one PCIe lane": ({"c2c": 1, "pcie_width": 1, "pcie_generation": 4}, {}),
    "Blackwell's counters": ({"nvlink_replays": NOT_SUPPORTED, "blackwell_recoveries": 9}, {}),
    "a Volta, which retires pages": ({"remap_failed": NOT_SUPPORTED, "retirement_pending": 0}, {}),
    "an Xid from before the run": ({"xid": 79}, {}),
    "a few corrected errors": ({}, {"ecc_corrected": 4000, "rows_uncorrected": 3}),
    "a few replays and CRC errors": ({}, {"pcie_replays": 925, "nvlink_crc_errors": 50}),
}


@pytest.mark.parametrize("scene", HEALTHY)
def test_a_healthy_oddity_raises_no_alarm(driver, watch, scene):
    before, during = HEALTHY[scene]
    driver.set(**before)
    if during == "alone":
        driver.set(0, handle="error 4")  # no permission
    monitor = watch()
    driver.set(**({} if during == "alone" else during))
    load(monitor)
    assert found(monitor) == {}


def test_a_link_that_rests_when_idle_is_judged_under_load(driver, watch):
    driver.set(pcie_generation=1, pcie_width=2)
    monitor = watch()
    load(monitor, 1)  # it takes a moment to come up
    driver.set(pcie_generation=5, pcie_width=16)
    load(monitor, 1)
    driver.set(pcie_generation=1, pcie_width=2)
    assert found(monitor) == {}
    assert monitor.facts["pcie_width"] == "16"


@pytest.mark.parametrize("link", [{"pcie_width": 8}, {"pcie_generation": 4}], ids=str)
def test_half_the_speed_of_a_pcie_card_may_be_by_design(driver, watch, link):
    driver.set(**PCIE_CARD, **link)
    load(monitor := watch())
    assert [each.fatal for each in monitor.judge("pcie_link").findings] == [WARNING]


def test_links_between_gpus_are_held_against_those_of_their_like(driver, watch):
    driver.set(**NO_SWITCH)
    driver.set(1, nvlinks_up=ALL_LINKS >> 1)
    assert [each.fatal for each in watch().judge("nvlink").findings] == [FATAL]


def test_a_bridge_that_drops_during_the_run_fails_even_if_both_ends_agree(driver, watch):
    driver.set(**NO_SWITCH, nvlinks_up=0xFFF)
    monitor = watch()
    driver.set(nvlinks_up=0x0FF)
    assert "down: 8, 9, 10, 11" in monitor.judge("nvlink").findings[0].text


@pytest.mark.parametrize("board", [{}, {"fabric_state": 0, "sxm": 1}], ids=["H100", "A100"])
def test_a_board_with_no_link_up_warns(driver, watch, board):
    driver.set(nvlinks_up=0, **board)
    assert [each.fatal for each in watch().judge("nvlink").findings] == [WARNING]


def test_a_recovery_is_seen_in_blackwells_counter(driver, watch):
    driver.set(nvlink_replays=NOT_SUPPORTED, blackwell_recoveries=9)
    monitor = watch()
    driver.set(blackwell_recoveries=10)
    assert [each.fatal for each in monitor.judge("nvlink_errors").findings] == [FATAL]


@pytest.mark.parametrize(("slowed", "fatal"), [(1, []), (4, [WARNING]), (7, [FATAL])])
def test_a_hardware_slowdown_counts_by_its_share_of_the_load(driver, watch, slowed, fatal):
    monitor = watch()
    monitor.gpu, gpu = None, monitor.gpu  # or its thread would add samples
    monitor._thread.join()
    monitor.gpu = gpu
    load(monitor, 10 - slowed)
    driver.set(slowdowns=0x08)
    load(monitor, slowed)
    assert [each.fatal for each in monitor.judge("throttling").findings] == fatal


def test_throttling_is_seen_though_it_is_over_when_the_load_ends(driver, watch):
    with (monitor := watch()).under_load():
        driver.set(slowdowns=0x40)
        while monitor.needs_load:
            time.sleep(0.05)
        driver.set(slowdowns=0)
    assert "hardware thermal" in monitor.judge("throttling").findings[0].text


def test_a_lost_gpu_fails_and_its_other_readings_are_not_taken_as_good(driver, watch):
    monitor = watch()
    driver.set(1, **{"*": LOST})
    (finding,) = monitor.judge("driver").findings
    assert (finding.fatal, finding.text) == (True, "the driver says: GPU is lost")
    for rule in ("recovery", "ecc", "row_remap", "nvlink", "fabric_manager", "throttling"):
        assert "GPU is lost" in monitor.judge(rule).skipped


@pytest.mark.parametrize(
    ("rule", "keys"),
    [
        ("ecc", ("ecc_corrected", "ecc_uncorrected")),
        ("recovery", ("recovery_action",)),
        ("row_remap", ("remap_failed",)),
        ("xid", ("events",)),
        ("throttling", ("slowdowns", "thermal_ns", "hardware_thermal_ns", "power_brake_ns")),
        ("pcie_replays", ("pcie_replays",)),
        ("nvlink_errors", ("nvlink_replays",)),
    ],
)
def test_a_reading_that_cannot_be_had_is_said(driver, watch, rule, keys):
    driver.set(**dict.fromkeys(keys, NOT_SUPPORTED))
    load(monitor := watch())
    judged = monitor.judge(rule)
    assert judged.skipped == f"the health rule {rule} was not read: Not Supported"
    assert [(each.text, each.fatal) for each in judged.findings] == [(judged.skipped, False)]


def test_a_gpu_that_falls_silent_is_lost_and_one_query_that_fails_is_not(driver, watch):
    monitor = watch()
    driver.set(1, pcie_replays="error 999")
    assert not monitor.judge("driver").findings
    driver.set(1, **{"*": "error 999"})
    assert [each.fatal for each in monitor.judge("driver").findings] == [FATAL]
    assert presence.nvidia().dead


def test_a_port_that_the_run_cannot_open_only_warns(root, watch):
    sysfs.add_ports(root, [IB, {**DOWN, "link_downed": 1}], given=False)
    load(monitor := watch())
    sysfs.set_port(root, 0, link_downed=1)
    assert {each.fatal for every in found(monitor).values() for each in every} == {WARNING}


def test_without_the_library_every_rule_of_the_gpu_says_so(root, tmp_path):
    monitor = Monitor(nvml.Unavailable("nvidia-ml-py is not installed"), None, tmp_path / "saved")
    said = {each for findings in found(monitor).values() for each in findings}
    assert [(each.fatal, "health was not read" in each.text) for each in said] == [(False, True)]
    assert [rule for rule in AFTER_LOAD if not monitor.judge(rule).skipped] == ["driver"]


def test_a_fresh_world_remembers_what_the_last_one_saw(driver, watch):
    first = watch()
    driver.set(1, xid=48, nvlink_replays=9)
    first.judge("driver")
    load(second := watch())
    assert set(found(second)) == {"xid", "nvlink_errors"}


def test_good_passes_do_not_dilute_a_bad_one(driver, watch):
    load(monitor := watch(), 50)
    monitor.begin_pass()
    driver.set(slowdowns=0x80)
    load(monitor)
    assert monitor.judge("throttling").findings[0].fatal


def test_an_uncorrected_error_is_told_once_for_the_case_that_it_came_in(driver, watch):
    monitor = watch()
    assert not monitor.new_uncorrected_errors()
    driver.set(1, ecc_uncorrected=1)
    assert monitor.new_uncorrected_errors().endswith("rose from 0 to 1")
    assert not monitor.new_uncorrected_errors()


def test_the_gpu_is_identified_and_so_is_an_nvlink_domain_that_spans_nodes(driver):
    assert "nvlink_domain" not in nvml.Gpu("standin-2").facts
    driver.set(cluster=255, clique=7)
    assert nvml.Gpu("standin-2").facts == {
        **{"gpu_index": "2", "serial": "1652", "device_uuid": "GPU-standin-2"},
        **{"pci_address": "00000000:12:00.0", "nvlink_domain": "00" * 15 + "ff.7"},
    }
    driver.set(first_serial=NOT_SUPPORTED)
    assert nvml.Gpu("standin-2").name == "GPU 2 (GPU-standin-2)"


def test_p2p_counts_as_nvlink_only_if_it_reaches_every_gpu(driver):
    assert nvml.Gpu("standin-0").reaches_all_by_nvlink()
    driver.set(3, nvlinks_up=0)
    assert not nvml.Gpu("standin-0").reaches_all_by_nvlink()


@pytest.mark.parametrize(("board", "wired"), [({}, [1, 2, 3]), (NO_SWITCH, [1, 2])])
def test_a_gpu_without_links_is_a_peer_by_nvlink_only_on_a_board(driver, board, wired):
    driver.set(**board)
    driver.set(3, nvlinks_up=0)
    assert nvml.Gpu("standin-0").nvlink_peers() == [f"GPU-standin-{n}" for n in wired]


def test_gpus_are_found_even_if_their_driver_is_not_loaded(driver, root):
    assert presence.nvidia() == presence.Presence(4)
    driver.set(2, handle=LOST)
    assert presence.nvidia() == presence.Presence(1, "NVML says of GPU 2: GPU is lost", dead=True)
    driver.set(count="error 9")
    assert not presence.nvidia().gpus
    for slot, kind in (("a", "0x030200"), ("b", "0x030200"), ("c", "0x068000")):
        sysfs.write(root / "sys/bus/pci/devices" / slot, {"vendor": "0x10de", "class": kind})
    assert presence.nvidia() == presence.Presence(2, "NVML says: Driver Not Loaded")


@pytest.mark.parametrize(
    ("change", "rule", "fatal", "said"),
    [
        ({"link_downed": 43}, "rdma_errors", FATAL, "mlx5_1/1 counted errors: link_downed +3"),
        ({"excessive_buffer_overrun_errors": 1}, "rdma_errors", FATAL, "overrun_errors +1"),
        ({"local_link_integrity_errors": 1}, "rdma_errors", FATAL, "integrity_errors +1"),
        ({"rnr_nak_retry_err": 1}, "rdma_errors", FATAL, "rnr_nak_retry_err +1"),
        ({"symbol_error": 121}, "rdma_errors", FATAL, "symbol_error +121"),
        ({"symbol_error": 2}, "rdma_errors", WARNING, "symbol_error +2"),
        ({"port_xmit_discards": 7}, "rdma_errors", WARNING, "port_xmit_discards +7"),
        (DOWN, "rdma_ports", FATAL, "mlx5_1/1 went down during the run"),
    ],
    ids=str,
)
def test_a_sick_port_is_named(root, watch, change, rule, fatal, said):
    sysfs.add_ports(root, [IB, {**IB, "link_downed": 40}, FRONT])
    load(monitor := watch())
    sysfs.set_port(root, 2, **DOWN | {"link_layer": "Ethernet", "link_downed": 9})  # not NCCL's
    assert found(monitor) == {}
    sysfs.set_port(root, 1, **change)
    ((broken, (finding,)),) = found(monitor).items()
    assert (broken, finding.fatal, finding.of_nic) == (rule, fatal, True)
    assert said in finding.text


@pytest.mark.parametrize(
    ("port", "choice", "fatal"),
    [
        (DOWN, "", [WARNING]),
        (DOWN, "mlx5", [WARNING]),
        (DOWN, "mlx5_0,mlx5_1", [FATAL]),
        (DOWN, "^mlx5_1", []),
        (DOWN, "=mlx5_0:1", []),
        ({**DOWN, "link_downed": 1}, "", [FATAL]),
        ({**DOWN, "state": "2: INIT", "phys_state": "5: LinkUp"}, "", [FATAL]),
    ],
)
def test_a_port_that_is_down_fails_if_it_is_meant_to_be_up(root, watch, port, choice, fatal):
    sysfs.add_ports(root, [IB, port])
    assert [each.fatal for each in watch(choice).judge("rdma_ports").findings] == fatal


def test_counters_that_cannot_be_read_are_said(root, watch):
    sysfs.add_ports(root, [IB])
    for counter in root.glob("sys/class/infiniband/*/ports/1/*counters/*"):
        counter.write_text("N/A (no PMA)\n")
    assert "were not read" in watch().judge("rdma_errors").findings[0].text


@pytest.mark.parametrize(
    ("given", "hidden", "choice", "chosen"),
    [
        ([IB, IB, FRONT], [], "", [0, 1]),
        ([IB, ROCE], [], "mlx5_1", [1]),
        ([ROCE, ROCE], [IB], "", [0, 1]),
        ([], [EFA, FRONT], "", [0]),
        ([IB] * 11, [], "mlx5_1", [1, 10]),
        ([IB] * 11, [], "=mlx5_1", [1]),
        ([IB] * 3, [], "^=mlx5_1", [0, 2]),
        ([IB] * 2, [], "mlx5_0:2,mlx5_1:1", [1]),
    ],
)
def test_only_the_ports_that_nccl_would_use_count(root, given, hidden, choice, chosen):
    sysfs.add_ports(root, given)
    sysfs.add_ports(root, hidden, given=False)
    found = rdma.for_nccl(rdma.ports(), choice)
    assert {port.adapter for port in found} == {f"mlx5_{number}" for number in chosen}


def test_a_virtual_function_and_its_parent_count_once(root):
    sysfs.add_ports(root, [IB] * 3)
    adapters = root / "sys/class/infiniband"
    for number in range(3):
        (adapters / f"mlx5_{number}/device").mkdir()
    (adapters / "mlx5_1/device/physfn").symlink_to(adapters / "mlx5_0/device")
    assert [port.adapter for port in rdma.for_nccl(rdma.ports())] == ["mlx5_0", "mlx5_2"]


@given(st.text("mlx5_01:,=", min_size=1).filter(lambda text: text.strip(",=")))
def test_a_choice_of_adapters_and_its_opposite_split_the_ports(choice):
    ports = [rdma.Port(f"mlx5_{n}/1", "ACTIVE", "", "InfiniBand", True) for n in (0, 1, 10)]
    both = rdma.for_nccl(ports, choice) + rdma.for_nccl(ports, f"^{choice}")
    assert sorted(both, key=ports.index) == ports


def test_a_gpu_whose_serial_is_all_zeros_is_named_by_its_uuid_as_in_the_reports(driver):
    driver.set(first_serial=0)
    gpu = nvml.Gpu("standin-0")
    assert gpu.facts["serial"] == "0"
    assert gpu.name == name_on_node(Rank(0, "a", "cuda:0", facts=gpu.facts), 0)
    assert gpu.name == "GPU 0 (GPU-standin-0)"

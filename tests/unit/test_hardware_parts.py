"""The parts of the hardware families that no small CPU world reaches."""

import ctypes
import itertools
import subprocess
import sys
import types
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from suite import devices
from suite.hardware import fabric, rdma, schedule
from suite.hardware.answers import Answers
from suite.hardware.collectives import (
    Call,
    Collective,
    Party,
    all_reduce_average,
    all_reduce_sum,
    reduce_scatter,
)
from suite.hardware.effort import effort_for
from suite.hardware.nvml import Sensors
from suite.hardware.patterns import Patterns
from suite.harness.messages import Scratch
from suite.harness.node.rank import Rank
from suite.harness.rank.evidence import Evidence
from suite.harness.rank.world import World
from tests.support import ROOT

CPU = torch.device("cpu")


@given(st.integers(1, 70))
def test_every_pair_meets_once_and_each_round_is_disjoint(count):
    rounds = list(zip(*(schedule.partners(member, count) for member in range(count)), strict=True))
    met = Counter()
    for partners in rounds:
        assert all(p is None or partners[p] == me for me, p in enumerate(partners))
        met.update((me, p) for me, p in enumerate(partners) if p is not None and me < p)
    assert met == Counter(itertools.combinations(range(count), 2))
    assert len(rounds) <= count


def test_one_slow_nic_does_not_crowd_out_a_slow_link_when_pairs_are_measured_again():
    nic = [schedule.Pair(peer, 0, "ib", 1.0) for peer in range(1, 500)]
    link = schedule.Pair(7, 9, "ib", 20.0)
    chosen = schedule.to_measure_again([*nic, link], {"ib": schedule.Pair(1, 2, "ib", 48.0)})
    assert chosen == [*nic[:3], link]


def parties(size, length=5):
    """Stand-ins for the ranks of a group far larger than can be started here."""
    patterns = Patterns(3, size, CPU)
    groups = [types.SimpleNamespace(size=lambda: size, rank=lambda r=r: r) for r in range(size)]
    return [Party(group, patterns, patterns.row(length), 2) for group in groups]


@pytest.mark.parametrize("size", [3, 61, 4096])
def test_sums_are_exact_in_any_order_and_averages_within_their_rounding(size):
    sums = [all_reduce_sum(party) for party in parties(size)]
    assert len({tuple(call.result[0].tolist()) for call in sums}) == min(size, 1024)
    average = all_reduce_average(parties(size)[0])
    for order in (sums, sums[::-1]):
        assert torch.equal(sum(call.result for call in order), sums[0].expected)
        premultiplied = sum(call.result * (1 / size) for call in order)
        assert (premultiplied - average.expected).abs().max() <= average.allowed


def test_each_rank_of_a_reduce_scatter_expects_another_piece():
    assert len({tuple(reduce_scatter(p).expected[0].tolist()) for p in parties(8)}) == 8


def test_the_clock_starts_again_between_the_largest_messages(monkeypatch):
    monkeypatch.setattr(fabric, "_MOST_QUEUED", 3 * 4096)
    monkeypatch.setattr(torch.distributed, "get_process_group_ranks", lambda _: [0, 1])
    monkeypatch.setattr(devices, "meet", lambda *_: None)
    events = []

    def prepare(party):
        return Call(lambda: events.append("x" * (party.row.nbytes == 4096)), party.row, party.row)

    world = World(0, 2, 0, 2, CPU, "gloo", "smoke")
    evidence, effort = Evidence(lambda: events.append(" ")), effort_for(world, False)
    driver = fabric.Fabric(world, evidence, None, effort, 0, 4096)
    driver.sweep(Collective("any", prepare, lambda _: 1), None)
    assert "".join(events).split() == ["x"] * effort.repeats + ["xxx", "x"]


def test_a_long_pattern_does_not_repeat_itself():
    row = Patterns(0, 8, CPU).row(1 << 20)
    for shift in (1, 4096, 65_521, 65_536):
        assert (row[shift:] == row[:-shift]).float().mean() < 1e-3


@pytest.mark.parametrize(
    ("wrong_calls", "kind"),
    [({2}, "transient"), ({1, 3}, "intermittent"), (range(9), "persistent")],
)
def test_one_wrong_answer_fails_and_running_it_again_tells_its_kind(wrong_calls, kind):
    evidence, calls = Evidence(), itertools.count()
    Answers(CPU, evidence, 3).exact(
        "x", lambda: torch.tensor([float(next(calls) in wrong_calls)]), torch.zeros(1)
    )
    (mismatch,) = evidence.mismatches
    assert mismatch.own
    assert f"; {kind}," in mismatch.message


def test_rdma_ports_are_read_with_their_rate_and_errors(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    for device, layer in (("mlx5_0", "InfiniBand"), ("mlx5_1", "Ethernet"), ("mlx5_2", "Ethernet")):
        port = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": layer}
        port["counters/symbol_error"] = 2
        write({f"sys/class/infiniband/{device}/ports/1/{k}": v for k, v in port.items()})
    write({"sys/class/infiniband_verbs/uverbs2/ibdev": "mlx5_2", "dev/infiniband/uverbs2": ""})
    before = rdma.ports(tmp_path)
    assert [port.should_carry_traffic for port in before] == [True, False, True]
    assert str(before[0]) == "ACTIVE, 400 Gb/sec (4X NDR), InfiniBand, errors: symbol_error 2"
    write({"sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error": 9})
    assert rdma.ports(tmp_path)[0].rises_since(before[0]) == "symbol_error +7"


def test_the_supervisor_reads_rdma_devices_without_loading_torch():
    code = "import sys, suite.harness.node.main; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_the_supervisor_tells_a_rank_what_nccl_logged_of_its_transport(tmp_path):
    scratch = Scratch(tmp_path)
    Rank(3, None, scratch).printed("gpu-7:41:88 [3] NCCL INFO Using network AWS Libfabric")
    assert scratch.transport(3).read_text() == "AWS Libfabric"


def test_an_uncorrected_memory_error_fails_the_case_that_it_came_in(monkeypatch):
    """The library is the real one, with a stand-in for the driver's answers."""
    nvml = pytest.importorskip("pynvml")
    errors, evidence = {0: 5, 1: 0}, Evidence()
    monkeypatch.setattr(nvml, "nvmlDeviceGetTotalEccErrors", lambda _, kind, __: errors[kind])
    monkeypatch.setattr(nvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: errors[1] << 6)
    monkeypatch.setattr(nvml, "nvmlDeviceGetSerial", lambda _: "1650")
    sensors = Sensors(nvml, None)
    assert {"serial": "1650", "ecc_corrected_before": "5"}.items() <= sensors.facts.items()
    sensors.record_changes(evidence)
    assert not evidence.mismatches
    errors[1] = 1
    sensors.record_changes(evidence)
    assert evidence.facts["throttling_after"] == "hardware temperature"
    assert [m.message for m in evidence.mismatches] == ["uncorrected ECC errors rose from 0 to 1"]


@pytest.mark.parametrize("cluster", [bytes(16), bytes(range(240, 256))], ids=["none", "spanning"])
def test_the_nvlink_domain_is_read_whatever_the_library_takes_its_uuid_for(monkeypatch, cluster):
    nvml = pytest.importorskip("pynvml")
    answer = nvml.c_nvmlGpuFabricInfo_t(tuple(cluster), cliqueId=7, state=3)

    class AsText(nvml._PrintableStructure):
        _fields_ = (("clusterUuid", ctypes.c_char * 80),)

    def driver(_, info):
        ctypes.memmove(info, bytes(answer), ctypes.sizeof(answer))

    monkeypatch.setattr(nvml, "c_nvmlGpuFabricInfo_t", AsText)
    monkeypatch.setattr(nvml, "nvmlDeviceGetGpuFabricInfo", driver)
    domain = Sensors(nvml, None).facts.get("nvlink_domain")
    assert domain == (f"{cluster.hex()}.7" if any(cluster) else None)

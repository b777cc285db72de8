"""The parts of the hardware families that no small CPU world reaches."""

import itertools
import subprocess
import sys
import types
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware import fabric, schedule, verification
from meshproof.testing.hardware.collectives import (
    Call,
    Collective,
    Participant,
    all_reduce_average,
    all_reduce_sum,
    reduce_scatter,
)
from meshproof.testing.hardware.load import load_for
from meshproof.testing.hardware.patterns import Patterns
from meshproof.testing.hardware.verification import DeviceVerifier
from meshproof.testing.world import World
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


def participants(size, length=5):
    """Stand-ins for the ranks of a group far larger than can be started here."""
    patterns = Patterns(3, size, CPU)
    groups = [types.SimpleNamespace(size=lambda: size, rank=lambda r=r: r) for r in range(size)]
    return [Participant(group, patterns, patterns.row(length), 2) for group in groups]


@pytest.mark.parametrize("size", [3, 61, 4096])
def test_sums_are_exact_in_any_order_and_averages_within_their_rounding(size):
    sums = [all_reduce_sum(participant) for participant in participants(size)]
    assert len({tuple(call.result[0].tolist()) for call in sums}) == min(size, 1024)
    average = all_reduce_average(participants(size)[0])
    for order in (sums, sums[::-1]):
        assert torch.equal(sum(call.result for call in order), sums[0].expected)
        premultiplied = sum(call.result * (1 / size) for call in order)
        assert (premultiplied - average.expected).abs().max() <= average.allowed


def test_each_rank_of_a_reduce_scatter_expects_another_piece():
    assert len({tuple(reduce_scatter(p).expected[0].tolist()) for p in participants(8)}) == 8


def test_the_clock_starts_again_between_the_largest_messages(monkeypatch):
    monkeypatch.setattr(fabric, "_MOST_QUEUED", 3 * 4096)
    monkeypatch.setattr(torch.distributed, "get_process_group_ranks", lambda _: [0, 1])
    monkeypatch.setattr(devices, "meet", lambda *_: None)
    events = []

    def prepare(participant):
        return Call(
            lambda: events.append("x" * (participant.row.nbytes == 4096)),
            participant.row,
            participant.row,
        )

    world = World(0, 2, 0, 2, CPU, "gloo", "smoke")
    evidence, load_profile = Evidence(lambda: events.append(" ")), load_for(world, None)
    driver = fabric.Fabric(world, evidence, None, load_profile, 0, 4096)
    driver.sweep(Collective("any", prepare, lambda _: 1), None)
    assert "".join(events).split() == ["x"] * load_profile.repeats + ["xxx", "x"]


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
    DeviceVerifier(CPU, evidence, 3).exact(
        "x", lambda: torch.tensor([float(next(calls) in wrong_calls)]), torch.zeros(1)
    )
    (mismatch,) = evidence.mismatches
    assert mismatch.own
    assert f"; {kind}," in mismatch.message


def test_the_supervisor_reads_rdma_devices_without_loading_torch():
    code = "import sys, meshproof.node.supervisor.main; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_speed_is_that_of_the_end_of_the_load(monkeypatch):
    """A device that heats up: a burst takes 1 s at first, and 4 s from the sixth."""
    clock, calls = [0.0], itertools.count()
    monkeypatch.setattr(verification.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(verification.time, "perf_counter", lambda: clock[0])

    def compute():
        clock[0] += 0.1 if next(calls) <= 50 else 0.4
        return torch.ones(1)

    assert DeviceVerifier(CPU, Evidence(), 3).under_load("x", compute, 20) == pytest.approx(0.4)


@pytest.mark.parametrize("wrong", [1, 10, 11, 30])
def test_every_product_of_the_load_is_verified(wrong):
    evidence, calls = Evidence(), itertools.count()
    DeviceVerifier(CPU, evidence, 3).under_load(
        "x", lambda: torch.tensor([next(calls) == wrong]), 0
    )
    assert len(evidence.mismatches) == 1


def load_profile(profile="standard", shares_device=False, **job):
    world = World(0, 4, 0, 2, torch.device("cuda", 0), "nccl", profile, None, shares_device)
    return load_for(world, types.SimpleNamespace(**{"selftest": False, "sustained": False} | job))


def test_selftest_takes_the_checks_of_burn_in_without_its_load():
    heavy, light = load_profile("burn-in"), load_profile("burn-in", selftest=True)
    assert (heavy.load_seconds, heavy.side, heavy.most_bytes) == (120, 8192, 8 << 30)
    assert (light.load_seconds, light.side, light.most_bytes) == (1, 4096, 64 << 20)


def test_ranks_that_share_a_device_split_its_memory_and_judge_no_speed():
    shared = load_profile(shares_device=True)
    assert shared.memory_share == load_profile().memory_share / 4
    assert (shared.slow_device, shared.slow_link, shared.slow_host) == (0, 0, 0)


@pytest.mark.parametrize("flag", ["is_integrated", "is_integrated_gpu"])
def test_an_integrated_gpu_leaves_the_host_most_of_its_memory(monkeypatch, flag):
    module = types.SimpleNamespace(
        get_device_properties=lambda _: types.SimpleNamespace(**{flag: True}),
        mem_get_info=lambda _: (400, 800),
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    assert devices.free_bytes(CPU) == 100

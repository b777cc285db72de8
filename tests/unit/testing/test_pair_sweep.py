"""The real sweep and analysis over fabrics that cannot be built here.

Threads stand in for ranks, torch's in-memory store for torchrun's, and a function for the wire.
"""

import contextlib
import itertools
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.records import CaseEnded, End
from meshproof.core.scratch import SCRATCH_VARIABLE
from meshproof.node.rank import outcome
from meshproof.testing import torch_private
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware import schedule
from meshproof.testing.hardware.load import load_for
from meshproof.testing.hardware.pairs import PairSweep
from meshproof.testing.hardware.slow_pairs import SlowPairs
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.world import World
from tests.streams import aggregate_streams, opening

CASE = "fabric::test_pairs"
CPU = torch.device("cpu")
GPU = World(0, 1, 0, 1, torch.device("cuda"), "nccl", "standard")
JOB = types.SimpleNamespace(selftest=False, sustained=False)


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))


@pytest.fixture
def swept(monkeypatch):
    store = dist.HashStore()
    monkeypatch.setattr(torch_private, "default_store", lambda: store)
    monkeypatch.setattr(dist, "get_pg_count", lambda: 0)

    def sweep(nodes, per_node, wire, profile="standard", device=GPU.device):
        """`wire(ends, alone)` gives GB/s between nodes, or 0 for a dead pair."""

        def be_rank(rank):
            world = World(rank, nodes * per_node, rank % per_node, per_node, CPU, "gloo", "smoke")
            fabric = types.SimpleNamespace(world=world, evidence=Evidence(), device=CPU)
            fabric.store_exchange, fabric.load_profile = (
                StoreExchange(world, "sweep"),
                load_for(replace(GPU, profile=profile, device=device), JOB),
            )
            fabric.patterns = lambda: None
            pairs = PairSweep(fabric, 1)

            def exchange(peer, topic):
                if not pairs.across(peer):
                    return 400.0
                if bandwidth := wire({rank, peer}, topic != "sweep"):
                    return float(bandwidth)
                raise dist.DistBackendError("timed out")

            pairs._exchange = exchange
            pairs.meet_every_peer()
            SlowPairs(fabric, pairs).find()
            pairs.record_figures()
            return outcome.report(rank, fabric.evidence, None, 1), fabric.evidence.measures(
                rank, ""
            )

        with ThreadPoolExecutor(nodes * per_node) as pool:
            ends = list(pool.map(be_rank, range(nodes * per_node)))
        streams = {}
        for node in range(nodes):
            reports, measures = zip(*ends[node * per_node :][:per_node], strict=True)
            found = list(filter(None, measures))
            ended = CaseEnded(
                CASE,
                1.0,
                tuple(report.outcome for report in reports),
                measures=sum(found[1:], found[0]) if found else None,
            )
            streams[node] = [*opening(node, nodes, [CASE], per_node), ended, End(repeats=1)]
        results = aggregate_streams(streams)
        verdicts = "".join(node.verdict.value[0] for node in results.nodes)
        return [(s.kind.value, s.ranks) for s in results.suspects], verdicts

    return sweep


def congested(ends, alone):
    """Pairs between two leaves share too narrow a spine."""
    return 48 if alone or len({rank < 24 for rank in ends}) == 1 else 20


def test_a_congested_spine_raises_no_alarm(swept):
    assert swept(16, 2, congested) == ([], "q" * 16)


def test_a_slow_link_is_found_behind_a_congested_spine(swept):
    found = swept(16, 2, lambda ends, alone: 24 if ends == {4, 6} else congested(ends, alone))
    assert found == ([("link", (4, 6))], "uuss" + "u" * 12)


@pytest.mark.parametrize(("slow_readings", "found"), [(16, []), (999, [("link", (0, 3))])])
def test_on_cpus_a_spell_of_other_work_is_not_a_slow_link(swept, slow_readings, found):
    readings = itertools.count()  # each meeting takes two

    def wire(ends, _):
        return 1 if ends == {0, 3} and next(readings) < slow_readings else 10

    assert swept(4, 1, wire, device=CPU)[0] == found


def test_each_of_several_slow_nics_is_one_finding(swept):
    slow = {1, 6, 7, 20, 29}
    suspects, verdicts = swept(32, 1, lambda ends, _: 24 if ends & slow else 48)
    assert suspects == [("nic", (rank,)) for rank in sorted(slow)]
    assert set(verdicts) == {"f", "u"}


@pytest.mark.parametrize("dead", [set(range(8, 16)), {2, 4, 6}], ids=["leaf", "every_other"])
def test_a_healthy_rank_that_meets_dead_ones_in_a_row_does_not_give_up(swept, dead):
    _, verdicts = swept(32, 1, lambda ends, _: 0 if ends & dead else 48)
    assert verdicts == "".join("f" if node in dead else "u" for node in range(32))


@pytest.mark.parametrize("bandwidth", [0, 10])
def test_a_bad_rail_switch_condemns_no_node(swept, bandwidth):
    found = swept(5, 4, lambda ends, _: bandwidth if min(ends) % 4 == 3 else 48)
    assert found == ([("nic", (3, 7, 11, 15, 19))], "s" * 5)


@given(st.integers(1, 600))
def test_a_gates_sweep_has_at_most_four_rounds_and_leaves_no_node_out(count):
    every = [list(schedule.partners(member, count, 4)) for member in range(count)]
    for me, partners in enumerate(every):
        assert len(partners) <= 4
        assert len(set(partners) - {None, me}) >= min(3, count - 1)
        assert all(p is None or every[p][turn] == me for turn, p in enumerate(partners))


@pytest.mark.parametrize("bandwidth", [0, 10])
def test_a_gates_few_partners_single_out_a_bad_nic(swept, bandwidth):
    found = swept(16, 2, lambda ends, _: bandwidth if 11 in ends else 48, "gate")
    assert found == ([("nic", (11,))], "u" * 5 + "f" + "u" * 10)


def test_at_a_gate_a_dead_rack_does_not_condemn_the_partners_of_its_nodes(swept):
    rack = set(range(8, 16))
    _, verdicts = swept(41, 1, lambda ends, _: 0 if ends & rack else 48, "gate")
    assert verdicts == "".join("f" if node in rack else "u" for node in range(41))


def test_a_link_that_connects_and_carries_nothing_times_out_at_its_first_message(monkeypatch):
    """As under NCCL with no watchdog: a call returns at once, and only its `wait` can raise."""

    def wait():
        raise dist.DistBackendError("timed out")

    def all_to_all(*_, group, async_op=False):
        return types.SimpleNamespace(wait=wait) if async_op else None

    monkeypatch.setattr(dist, "all_to_all_single", all_to_all)
    world = World(0, 2, 0, 1, CPU, "gloo", "smoke")
    fabric = types.SimpleNamespace(world=world, evidence=Evidence(), device=CPU, most_bytes=1024)
    fabric.load_profile, fabric.patterns = load_for(world, JOB), lambda: None
    fabric.store_exchange = types.SimpleNamespace(
        swap=lambda peer, topic, own: own, group=lambda *_: contextlib.nullcontext()
    )
    assert PairSweep(fabric, 1).meet(1, "sweep") == []
    (mismatch,) = fabric.evidence.mismatches
    assert mismatch.message == "ranks 0 and 1 cannot exchange data: timed out"

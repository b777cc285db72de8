"""The real sweep on one node. Threads stand in for ranks, and a function for the wires."""

import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

from meshproof.testing import torch_private
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware import pairs
from meshproof.testing.hardware.load import load_for
from meshproof.testing.hardware.slow_pairs import SlowPairs
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.world import World

CPU, GPUS = torch.device("cpu"), 6
LOAD = load_for(
    World(0, 1, 0, 1, torch.device("cuda"), "nccl", "standard"),
    types.SimpleNamespace(selftest=False, sustained=False),
)


@pytest.fixture
def called_slow(monkeypatch):
    store = dist.HashStore()
    monkeypatch.setattr(torch_private, "default_store", lambda: store)
    monkeypatch.setattr(dist, "get_pg_count", lambda: 0)

    def sweep(bridges, slow):
        def monitor_of(world):
            peers = [str(end) for ends in bridges if world.rank in ends for end in ends]
            gpu = types.SimpleNamespace(nvlink_peers=lambda: peers)
            return types.SimpleNamespace(ports=(), facts={"device_uuid": str(world.rank)}, gpu=gpu)

        def be_rank(rank):
            world = World(rank, GPUS, rank, GPUS, CPU, "gloo", "standard")
            fabric = types.SimpleNamespace(world=world, evidence=Evidence(), device=CPU)
            fabric.store_exchange, fabric.load_profile = StoreExchange(world, "sweep"), LOAD
            fabric.patterns = lambda: None

            def exchange(peer, _topic):
                bridged = any({rank, peer} <= ends for ends in bridges)
                return (250.0 if bridged else 25.0) / (4 if slow in (rank, peer) else 1)

            made = pairs.PairSweep(fabric, 1)
            made._exchange = exchange
            made.meet_every_peer()
            SlowPairs(fabric, made).find()
            return bool(fabric.evidence.mismatches)

        monkeypatch.setattr(pairs, "monitor_of", monitor_of)
        with ThreadPoolExecutor(GPUS) as pool:
            return [rank for rank, failed in enumerate(pool.map(be_rank, range(GPUS))) if failed]

    return sweep


@pytest.mark.parametrize(
    "bridges", [[], [{0, 1}], [{0, 1}, {2, 3}], [{0, 1, 2, 3}], [{0, 1}, {2, 3}, {4, 5}]]
)
def test_gpus_that_no_bridge_joins_are_not_slow(called_slow, bridges):
    assert called_slow(bridges, slow=None) == []


@pytest.mark.parametrize(
    ("bridges", "slow"),
    [([{0, 1}], 4), ([{0, 1}, {2, 3}], 1), ([{0, 1, 2, 3}], 2), ([set(range(GPUS))], 3)],
)
def test_a_gpu_that_is_slower_than_those_wired_like_it_is_found(called_slow, bridges, slow):
    assert slow in called_slow(bridges, slow)

"""The real check and analysis, on NCCL's lines in their public formats and a stand-in for /sys."""

import json
import signal
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from meshproof import health
from meshproof.core.records import CaseEnded, End, NcclWarning, NodeStarted
from meshproof.core.results import Status, Verdict
from meshproof.core.scratch import Scratch
from meshproof.core.serialization import from_data
from meshproof.health import nccl_log
from meshproof.node.messages import Died
from meshproof.node.rank import outcome
from meshproof.node.supervisor.rank import Rank
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware import transport
from meshproof.testing.world import World
from suite import fabric
from tests.standins import sysfs
from tests.standins.sysfs import DOWN, EFA, FRONT, IB, ROCE
from tests.streams import aggregate_streams, opening

CASE = "fabric::test_transport"
CHANNEL = "Channel 00/0 : 1[0] -> 0[0]"
USING_IB = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:192.0.2.1<0>"
OVER_TCP = "NET/OFI Selected provider is tcp, fabric is 192.0.2.0/24 (found 1 nics)"


def read(lines, scratch):
    """As the supervisor does, for a rank that then asks."""
    rank = Rank(0, None, scratch)
    for line in lines:
        rank.printed(f"[2030-01-02 03:04:05] gpu-a:71:93 [0] NCCL INFO {line}   ")
    rank.printed(nccl_log.REQUEST)
    return from_data(nccl_log.Paths, json.loads(scratch.paths(0).read_text()))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "meet", lambda *_: None)
    monkeypatch.setattr(dist, "get_pg_count", lambda: 0)
    monkeypatch.delenv("NCCL_IB_HCA", raising=False)

    def of_three_nodes(lines, ports, given=True, last_ports=None, expect=(), nvlink=None):
        monkeypatch.setattr(transport, "logged", lambda _: read(lines, Scratch(tmp_path)))
        monitor = SimpleNamespace(gpu=SimpleNamespace(reaches_all_by_nvlink=lambda: nvlink))
        per_node, streams = 1 if nvlink is None else 2, {}
        for node in range(3):
            monkeypatch.setattr(health, "ROOT", tmp_path / str(node))
            sysfs.add_ports(health.ROOT, last_ports if node == 2 and last_ports else ports, given)
            outcomes, measures = [], []
            for rank in range(node * per_node, (node + 1) * per_node):
                device, evidence = torch.device("cuda", 0), Evidence()
                world = World(rank, 3 * per_node, rank % per_node, per_node, device, "nccl", "")
                job = SimpleNamespace(expect=expect)
                fabric.test_transport(world, world, evidence, job, monitor)
                outcomes.append(outcome.report(rank, evidence, None, 1).outcome)
                measures.append(evidence.measures(rank, "H100"))
            ended = CaseEnded(CASE, 1, tuple(outcomes), measures=sum(measures[1:], measures[0]))
            hello = NodeStarted("0.1.0", f"node{node}", 3, 1.7e9, expect=tuple(expect))
            streams[node] = [hello, *opening(node, 3, [CASE], per_node)[1:], ended, End()]
        return aggregate_streams(streams)

    return of_three_nodes


@pytest.mark.parametrize(
    ("network", "ports", "given", "transport", "rdma"),
    [
        ("IB", [IB] * 8 + [FRONT] * 2, True, "ib", True),
        ("IBext_v8", [IB] * 8, True, "ib (ibext_v8)", True),
        ("IB", [ROCE] * 8, True, "ib", True),
        ("AWS Libfabric", [EFA] * 4, True, "aws libfabric", True),
        ("FasTrak", [], True, "fastrak", True),
        ("Socket", [FRONT], False, "socket", False),
        ("GPUDirectTCPX_v7", [], True, "gpudirecttcpx_v7", False),
    ],
)
def test_a_healthy_network_passes_and_only_rdma_counts_as_rdma(
    run, network, ports, given, transport, rdma
):
    results = run([f"Using network {network}"], ports, given, expect=["transport=rdma"])
    check, expected = results.cases
    assert (check.status, expected.status is Status.PASSED) == (Status.PASSED, rdma)
    assert ({rank.facts["transport"] for rank in results.ranks}, results.caveats) == (
        {transport},
        (),
    )


@pytest.mark.parametrize(
    ("lines", "ports", "given"),
    [
        (["Using network Socket"], [IB] * 8, False),
        (["Using network FastSocket"], [ROCE] * 8, True),
        ([OVER_TCP, "Using network Libfabric"], [EFA], True),
        (["NET/OFI Selected Provider is sockets", "Using network AWS Libfabric"], [EFA], True),
    ],
)
def test_tcp_under_any_name_fails_past_rdma_ports(run, lines, ports, given):
    assert "data goes over sockets, past the RDMA ports mlx5_0/1" in run(lines, ports, given).reason


@pytest.mark.parametrize(
    ("expected", "verdict"), [("rdma", "fail"), ("libfabric", "fail"), ("socket", "pass")]
)
def test_libfabric_over_tcp_is_sockets(run, expected, verdict):
    results = run([OVER_TCP, "Using network Libfabric"], [EFA], expect=[f"transport={expected}"])
    assert (results.verdict, results.ranks[0].facts["provider"]) == (verdict, "tcp")


def test_a_choice_of_adapters_that_matches_none_does_not_excuse_sockets(run, monkeypatch):
    monkeypatch.setenv("NCCL_IB_HCA", "mxl5")
    assert run(["Using network Socket"], [IB]).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    ("port", "said"), [(DOWN, "is DOWN"), ({**IB, "rate": "100 Gb/sec (1X NDR)"}, "is at 100 Gb/s")]
)
def test_a_node_with_a_weak_port_fails_and_the_port_is_named(run, port, said):
    results = run(["Using network IB"], [IB] * 8, last_ports=[port] + [IB] * 7)
    assert [node.name for node in results.nodes if node.verdict == "failed"] == ["node2"]
    assert f"have 3200: mlx5_0/1 {said} (rank 2)" in results.reason


def test_only_the_ports_that_nccl_lists_add_up(run):
    results = run([USING_IB, "Using network IB"], [IB] * 3, last_ports=[IB] * 5)
    assert (results.verdict, results.ranks[2].figures) == (Verdict.PASS, {"rdma_rate": 800})


def test_ports_that_are_all_down_are_said(run):
    results = run(["Using network Socket"], [DOWN] * 8 + [FRONT], given=False)
    assert results.caveats == (
        "node0, node1, node2: data goes over sockets, as every RDMA port is down",
    )


@pytest.mark.parametrize(("layer", "expected"), [("IB", "ib"), ("RoCE", "roce"), ("RoCE", "ib")])
def test_a_plugin_of_any_name_is_infiniband_if_its_ports_are(run, layer, expected):
    lines = [USING_IB.replace("1/IB", f"1/{layer}"), "Using network NCCL RDMA Plugin v10"]
    assert run(lines, [IB] * 2, expect=[f"transport={expected}"]).verdict is Verdict.PASS


@pytest.mark.parametrize(("end", "gpudirect"), [("/GDRDMA/Shared", True), ("/Shared", False)])
def test_gpudirect_and_the_nic_are_recorded_and_can_be_demanded(run, end, gpudirect):
    borrowed = [f"{CHANNEL} [send] via NET/IB/0(3)/GDRDMA"] * 5
    lines = [USING_IB, "Using network IB", *borrowed, f"{CHANNEL} [receive] via NET/IB/1{end}"]
    results = run(lines, [IB] * 2, expect=["gpudirect=yes", "nic=mlx5_1"])
    assert [case.status is Status.PASSED for case in results.cases] == [True, gpudirect, True]
    assert any("without GPUDirect" in each for each in results.caveats) is not gpudirect


@pytest.mark.parametrize(
    ("ways", "nvlink", "found", "warns"),
    [
        (["P2P/CUMEM"], True, "nvlink (p2p)", False),
        (["P2P/IPC"], False, "p2p", False),
        (["P2P/CUMEM", "SHM/direct/direct"], False, "shm", False),
        (["SHM/direct/direct"], True, "shm", True),
        (["NET/Socket/0"], False, "net", False),
    ],
)
def test_the_slowest_path_within_a_node_is_recorded(run, ways, nvlink, found, warns):
    lines = ["Using network Socket", "NVLS multicast support is not available on dev 0"]
    lines += [f"{CHANNEL} via {way}" for way in ways]
    results = run(lines, [], expect=["peer_transport=nvlink", "nvls=no"], nvlink=nvlink)
    assert results.ranks[0].facts["peer_transport"] == found
    assert (results.verdict is Verdict.PASS, bool(results.caveats)) == ("nvlink" in found, warns)


@pytest.mark.parametrize(
    ("text", "peer", "adapter"),
    [
        (
            "NET/IB: Got completion from peer 192.0.2.12<40001> with status=12 hca mlx5_3",
            "192.0.2.12",
            "mlx5_3",
        ),
        (
            "NET/IB: Got completion from peer fe80::1%ib0<401> with status=12 hca ibp2s0",
            "fe80::1",
            "ibp2s0",
        ),
        ("NET/IB : mlx5_2:1 Got async event : port error", "", "mlx5_2"),
        ("socketPollConnect: connect to 192.0.2.7<4100> returned No route", "192.0.2.7", ""),
        ("Cuda failure 'out of memory' on dev 3", "", ""),
    ],
)
def test_a_warning_gives_its_peer_and_its_adapter(text, peer, adapter):
    line = f"gpu-b:71:99 [0] transport/net_ib.cc:2000 NCCL WARN {text}"
    assert nccl_log.warning_in(line) == NcclWarning(text, peer, adapter)


@given(st.lists(st.text() | st.sampled_from([USING_IB, " via NET/IB/7", "Using network ", "["])))
def test_any_log_gives_facts(parts):
    paths = nccl_log.Paths()
    for line in (*parts, "".join(parts)):
        paths.read(f"a NCCL INFO {line}")
    assert all(transport.between_nodes(paths).values())


def test_a_harmless_warning_neither_blames_the_rank_nor_hides_the_cause(tmp_path):
    rank = Rank(0, SimpleNamespace(drain=lambda: None, recent=[]), Scratch(tmp_path))
    rank.printed("a:1:2 [0] misc/ibvwrap.cc:9 NCCL WARN Call to ibv_open_device failed")
    rank.printed("a:1:2 [0] net_ib.cc:9 NCCL WARN Got completion from peer 192.0.2.1<4> hca mlx5_3")
    rank.printed("Process group watchdog thread terminated with exception")
    rank.hear(Died(-signal.SIGABRT))
    assert (rank.outcome().victim, rank.outcome().warning.adapter) == (True, "mlx5_3")

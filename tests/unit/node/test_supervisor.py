"""The supervisor's parts that need no ranks."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.errors import UsageError
from meshproof.core.records import CaseEnded, End, Outcome, RankStatus, decode
from meshproof.core.redaction import Redactor, safe_to_show
from meshproof.node.supervisor import layout, network
from meshproof.node.supervisor.environment import rank_environment
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.options import parse


def options(flags="", **environment):
    return parse(flags.split(), environment)


@pytest.mark.parametrize(
    ("flags", "found", "chosen"),
    [
        ("--allow-cpu", ("", 0), ("cpu", 4)),
        ("--allow-cpu", ("cuda", 1), ("cuda", 1)),
        ("--allow-cpu --ranks-per-node 4", ("cuda", 1), ("cuda", 4, True)),
        ("--allow-cpu --shared-machine --nodes 2 --mode list", ("cuda", 1), ("cuda", 1, True)),
        ("--allow-cpu", ("cuda", 2), ("cuda", 2)),
        ("", ("xpu", 1), ("xpu", 1)),
        ("--device cuda --allow-cpu", ("cuda", 1), ("cuda", 1)),
        ("--device cpu --ranks-per-node 3", ("cuda", 8), ("cpu", 3)),
        ("--shared-machine --nodes 2 --mode list", ("cuda", 8), ("cuda", 4)),
        ("--device cuda --ranks-per-node 4 --backend gloo", ("cuda", 1), ("cuda", 4)),
    ],
)
def test_devices_follow_the_machine(flags, found, chosen):
    assert layout.choose(options(flags), *found) == layout.Layout(*chosen)


@pytest.mark.parametrize(
    ("flags", "found", "said"),
    [
        ("", ("", 0), "add --device cpu"),
        ("--device cuda --allow-cpu", ("", 0), "finds no accelerator"),
        ("--device cuda", ("xpu", 2), "finds 2 xpu devices"),
        ("--ranks-per-node 4", ("cuda", 2), "--backend gloo"),
        ("--ranks-per-node 8", ("cuda", 1), "8 ranks need"),
        ("--ranks-per-node 8 --allow-cpu --device cuda", ("cuda", 1), "8 ranks need"),
        ("--ranks-per-node 8 --allow-cpu", ("cuda", 7), "8 ranks need"),
        ("--shared-machine --nodes 3 --mode list", ("cuda", 2), "3 ranks need"),
    ],
)
def test_nothing_falls_back(flags, found, said):
    with pytest.raises(UsageError, match=said):
        layout.choose(options(flags), *found)


def test_local_nodes_get_devices_of_their_own():
    second = options("--shared-machine --nodes 2 --node-rank 1 --address a")
    assert layout.rank_config(second, layout.Layout("cuda", 4)).first_device == 4


def test_flags_beat_the_variables_of_jobs_and_kubeflow():
    given = {"PET_NNODES": "4", "JOB_COMPLETION_INDEX": "3", "PET_NPROC_PER_NODE": "auto"}
    parsed = options("--address mine", MASTER_ADDR="theirs", **given)
    assert (parsed.nodes, parsed.node_rank, parsed.address) == (4, 3, "mine")
    assert parsed.ranks_per_node is None


@pytest.mark.parametrize(
    "count",
    [{"PET_NNODES": "4:4"}, {"WORLD_SIZE": "4"}, {"WORLD_SIZE": "32", "PET_NPROC_PER_NODE": "8"}],
)
def test_kubeflows_ways_of_giving_the_node_count(count):
    parsed = options(MASTER_ADDR="job-master-0", RANK="2", **count)
    assert (parsed.nodes, parsed.node_rank) == (4, 2)


@pytest.mark.parametrize(
    "flags",
    [
        "--nodes 0",
        "--address alone",
        "--nodes 2",
        "--node-rank 1",
        "--nodes 2 --node-rank 1",
        "--duration nan",
    ],
)
def test_a_node_that_cannot_know_its_place_exits_2(flags):
    with pytest.raises(SystemExit, match="2"):
        options(flags)


def test_ranks_inherit_the_users_choices_but_nothing_that_contradicts_torchrun():
    own = {"PET_STANDALONE": "", "RANK": "1", "NCCL_SOCKET_IFNAME": "ib0", "PYTHONOPTIMIZE": "1"}
    environment = rank_environment(
        own, layout.rank_config(options(), layout.Layout("cpu", 1)), "eth0"
    )
    assert environment.keys() & own.keys() == {"NCCL_SOCKET_IFNAME"}
    assert (environment["NCCL_SOCKET_IFNAME"], environment["GLOO_SOCKET_IFNAME"]) == ("ib0", "eth0")


def test_an_address_that_is_not_this_machines_has_no_interface():
    assert network.interface_of("192.0.2.255") is None
    assert network.interface_of("2001:db8::1") is None


@given(st.lists(st.text() | st.sampled_from(["@mp1 ", "\n@mp1 a 0 0 End {} 0", "@", "mp1 "])))
def test_no_output_reads_as_a_record(parts):
    stream = io.BytesIO()
    NodeLog("run", 0, stream, Redactor({})).output("rank 0", "".join(parts))
    (line,) = stream.getvalue().decode().splitlines()
    assert decode(line) is None


def test_a_log_stays_under_the_kubelets_limit_when_everything_fails_at_length():
    stream = io.BytesIO()
    log = NodeLog("run", 0, stream, Redactor({}))
    for case in range(200):
        outcomes = [
            Outcome((rank,), RankStatus.RAISED, "é" * 2000, "é" * 9000) for rank in range(8)
        ]
        log.record(CaseEnded(f"a::b[{case}]", 1.0, tuple(outcomes)))
        for _ in range(20):
            log.output("rank 0", "é" * 3000)
    log.record(End())
    assert len(stream.getvalue()) < 9 << 20


def test_secrets_are_hidden_and_plain_values_are_not():
    redactor = Redactor(
        {"HF_TOKEN": "hf_abcdef", "PROXY": "http://me:s3cret-pw@host", "TOKENIZERS_X": "visible"}
    )
    assert redactor.text("hf_abcdef s3cret-pw visible") == "[hidden] [hidden] visible"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REPO", "https://s3cret-value@host/x"),
        ("DB_PWD", "s3cret-value"),
        ("AUTHORIZATION", "Bearer s3cret-value"),
        ("HFTOKEN", "s3cret-value"),
        ("NCCL_TOPO_URL", "https://host/blob?sv=1&sig=s3cret-value"),
    ],
)
def test_secrets_in_their_usual_disguises(name, value):
    assert "s3cret" not in Redactor({name: value, "PWD": "/home/me"}).text(f"{name}={value}")
    assert not safe_to_show(name, value)


def test_only_tuning_variables_are_safe_to_show():
    assert safe_to_show("NCCL_DEBUG", "INFO")
    assert not safe_to_show("HARMLESS", "who knows")


def test_a_node_takes_units_and_numbers_that_stand_for_no_limit():
    parsed = options("--duration 8h --max-bytes 64MiB --repeat 1000000 --case-timeout 999999999")
    assert (parsed.duration, parsed.max_bytes) == (8 * 3600, 64 << 20)
    assert (parsed.repeat, parsed.case_timeout) == (1_000_000, 1e7)

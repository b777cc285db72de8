import json
import random
import re
import shlex
import shutil
from dataclasses import replace

import pytest

from benchmarks.simulation import NODE_FAULTS, Fault, Fleet, members
from meshproof.analysis.findings import Finding, Level
from meshproof.core.measurements import Measurements, Reading, Recurrence
from meshproof.core.observations import FailureMode, Observation
from meshproof.core.records import (
    RUNNER,
    CaseEnded,
    End,
    NodeSetup,
    NodeStarted,
    RankReady,
    RankStatus,
    RunStarted,
)
from meshproof.core.results import Node, NodeVerdict, Rank
from meshproof.core.votes import Ballot, Standing
from meshproof.reports.one_node import as_json, evidence, gather, reproduction
from meshproof.reports.one_node.hiding import OTHER_NODE, OTHER_NODES, Hider
from meshproof.store.node_log import NodeLog
from tests.stored.observe import RELEASE, invoke
from tests.streams import lines_of, on_ranks, whole_run
from tests.synthetic import healthy

NAMES = ("gpu-10", "gpu-1", "gpu-1-b")
TOKEN = "hf_" + "a1b2c3d4e5" * 3
ABOUT_PEERS = "from gpu-10 (10.0.0.10:5000), serial 77000\ngpu-1-b of gpu-[1,10] and fd00::12"


def files_in(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture
def run(tmp_path):
    """The second device of gpu-1 and of gpu-1-b lose a vote."""
    lost = on_ranks(
        [3, 5], RankStatus.FAILED, own=True, detail=ABOUT_PEERS, recurrence=Recurrence(4, 4)
    )

    def of(node, record):
        if isinstance(record, NodeStarted):
            return replace(record, node=NAMES[node])
        if isinstance(record, NodeSetup):
            return replace(record, facts={"address": f"10.0.0.1{node}"})
        if isinstance(record, RankReady):
            return replace(record, facts={"serial": f"7700{record.rank}", "torch": "2.13.0"})
        if isinstance(record, CaseEnded) and node:
            ballot = Ballot("k", str(node), Standing.WRONG, f"# A reproducer from meshproof {node}")
            return replace(record, measures=Measurements((Reading(2 * node + 1, ballot=ballot),)))
        return record

    streams = whole_run({"device::test_vote": lost}, nodes=3)
    streams = {node: [of(node, each) for each in records] for node, records in streams.items()}
    streams[RUNNER] = [
        RunStarted("1", "k8s", 3, 1.7e9, ("meshproof", "run", "--node=gpu-10")),
        End(),
    ]
    (logs := tmp_path / "results/logs").mkdir(parents=True)
    for writer, records in streams.items():
        printed = [f"[rank] I am number {writer}: {ABOUT_PEERS} {TOKEN} hunter2hunter2"]
        (logs / f"{writer}.log").write_text("\n".join([*printed, *lines_of({writer: records})]))
    assert invoke("report", logs, f"--out={logs.parent}").exit_code == 1
    return logs.parent


@pytest.mark.parametrize("source", ["", "logs", "results.json"])
def test_the_evidence_has_the_nodes_own_and_nothing_of_another(run, source, tmp_path):
    out = tmp_path / "vendor"
    ran = invoke(
        "report", run / source, "--node=gpu-1", f"--out={out}", env={"KEY": "hunter2hunter2"}
    )
    files = files_in(out)

    assert ran.exit_code == 1
    assert files.keys() == {"evidence.txt", "evidence.json", "evidence.log", "reproduce-1.py"}
    for word in (
        "gpu-1, GPU 1 (serial 77003): wrong",
        "77002",
        "2.13.0",
        "2023-11-14",
        "10.0.0.11",
    ):
        assert word in files["evidence.txt"]
    assert "\n    python reproduce-1.py\n" in files["evidence.txt"]
    assert files["reproduce-1.py"].endswith(" 1")
    assert "I am number 1" in files["evidence.log"]
    foreign = ("gpu-10", "gpu-1-b", "[1,10]", "10.0.0.10", "10.0.0.12", "fd00", "77000", "77005")
    for word in (*foreign, "number 0", "number 2", TOKEN, "hunter2"):
        assert word not in "".join([*files.values(), ran.output])


def test_of_one_file_with_every_nodes_log_only_the_nodes_records_are_taken(run, tmp_path):
    (tmp_path / "all.log").write_text("\n".join(files_in(run / "logs").values()))
    invoke("report", tmp_path / "all.log", "--node=gpu-1", f"--out={tmp_path / 'vendor'}")
    log = (tmp_path / "vendor/evidence.log").read_text()
    assert (log.count("Hello"), "77002" in log, "I am number" in log) == (1, True, False)


def test_the_runs_own_folder_keeps_every_file(run):
    before = files_in(run)
    assert invoke("report", run, "--node=gpu-1", f"--out={run}").exit_code == 1
    refused = invoke("report", run, "--node=gpu-2", f"--out={run}")
    assert "gpu-1" in str(refused.exception)
    added = dict(files_in(run).items() - before.items())
    assert before.items() <= files_in(run).items()
    assert {name.partition("/")[0] for name in added} == {"evidence-gpu-1"}


def test_one_nodes_evidence_replaces_anothers_and_no_users_file(run, tmp_path):
    out = tmp_path / "vendor"
    invoke("report", run, "--node=gpu-1-b", f"--out={out}")
    ran = invoke("report", run, "--node=gpu-10", f"--out={out}", "--json")
    assert json.loads(ran.stdout)["node"] == "gpu-10"
    assert "reproduce-1.py" not in files_in(out)
    (out / "evidence.txt").write_text("mine")
    assert "is in the way" in str(invoke("report", run, "--node=gpu-1", f"--out={out}").exception)
    assert (out / "evidence.txt").read_text() == "mine"


@pytest.mark.parametrize("stored", ["device-fault", "fleet-failed", "link-cut", "node-killed"])
def test_the_first_releases_runs_give_evidence(stored, tmp_path):
    shutil.copytree(RELEASE / stored, tmp_path / "run")
    invoke("report", tmp_path / "run", "--node=node1", f"--out={tmp_path / 'vendor'}")
    files = files_in(tmp_path / "vendor")
    assert "node0" not in "".join(files.values())
    assert '"node": "node1"' in files["evidence.log"]
    assert json.loads(files["evidence.json"])["findings"]


@pytest.mark.parametrize(
    ("kind", "does", "end"),
    [
        ("wrong", "To reproduce", ["-k", "device::test_matmul[float32]"]),
        ("subtle", "To reproduce", ["-k", "fsdp2_tp::test_mlp_parity"]),
        (
            "slow",
            "To reproduce",
            ["--expect=matmul_throughput>=525", "-k", "device::test_matmul_throughput"],
        ),
        ("nic", "This may take a second machine", []),
    ],
)
def test_the_command_needs_only_that_machine_and_holds_no_secret(kind, does, end):
    results = Fleet(members(8), {"n2": Fault(kind)}).qualify()
    given = ("--on=k8s", "--node=n3", "--idle", "--env=NCCL_DEBUG=INFO", "--env=HF_TOKEN=...")
    given += ("--checks=mine.py",)
    results = replace(results, command=("meshproof", "qualify", *given))
    found = evidence.of(results, results.nodes[2], has_script=False)
    assert found.command_does.startswith(does)
    assert shlex.split(found.command) == [
        *("meshproof", "run", "--on=local", "--nodes=1", "--ranks-per-node=2"),
        *("--profile=standard", "--env=NCCL_DEBUG=INFO", *end),
    ]


def test_the_command_runs_on_the_gpus_that_the_job_had():
    results = Fleet(members(4), {"n2": Fault("wrong")}).qualify()
    facts = [{"gpu_index": str(4 + n), "device_uuid": f"GPU-{n}"} for n in range(2)]
    results = replace(
        results, ranks=tuple(replace(r, facts=facts[r.rank % 2]) for r in results.ranks)
    )
    for has_script in (False, True):
        command = evidence.of(results, results.nodes[2], has_script).command
        assert command.startswith("CUDA_VISIBLE_DEVICES=GPU-0,GPU-1 ")


@pytest.mark.parametrize(("wanted", "alone"), [("transport=rdma", False), ("driver>=580", True)])
def test_the_command_expects_only_what_one_machine_can_meet(wanted, alone):
    seen = Observation(FailureMode.EXPECTATION, (f"expect::{wanted}",))
    finding = Finding(Level.FAULT, "", "", "", cases=seen.cases, seen=seen)
    assert (wanted in reproduction.of(healthy(1, 1), [finding], ())[1]) is alone


@pytest.mark.parametrize("kind", NODE_FAULTS)
def test_partners_that_have_since_left_the_fleet_are_not_named(kind):
    results = Fleet(members(8), {"n2": Fault(kind)}).qualify()
    results = replace(results, nodes=results.nodes[2:3])
    shown, _ = gather(results, results.nodes[0], NodeLog(), {})
    assert set(re.findall(r"\bn\d\b", as_json(shown))) == {"n2"}


def test_a_version_that_looks_like_an_address_is_kept():
    kernel = "5.15.0-206.153.7.1.el8uek"
    results = replace(healthy(1, 1), nodes=(Node("a", NodeVerdict.FAILED, {"kernel": kernel}),))
    assert Hider(results, "a").text(kernel) == kernel


def hider(own, *others):
    nodes = tuple(Node(name, NodeVerdict.QUALIFIED) for name in (own, *others))
    return Hider(replace(healthy(1, 1), nodes=nodes, ranks=()), own)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("N2:41 [0] NCCL INFO", f"{OTHER_NODE}:41 [0] NCCL INFO"),
        ("n2.example.com, n2-ib0, n22", f"{OTHER_NODE}, {OTHER_NODE}-ib0, n22"),
        (r"\x1b[31mn2\nn2.", rf"\x1b[31m{OTHER_NODE}\n{OTHER_NODE}."),
        ("n[1-3] of test[1]", f"{OTHER_NODES} of test[1]"),
        ("fd00::12: refused by addr:fd00::13.", "[an address]: refused by addr:[an address]."),
        ("an odd name!", f"an {OTHER_NODE}"),
        ("n1 at 127.0.0.1, 12:30:00, a::test_b", "n1 at 127.0.0.1, 12:30:00, a::test_b"),
    ],
)
def test_another_node_is_hidden_however_it_is_written(text, hidden):
    assert hider("n1", "n2.example.com", "odd name!").text(text) == hidden


@pytest.mark.parametrize("seed", range(20))
def test_names_that_begin_alike_are_told_apart(seed):
    dice = random.Random(seed)
    drawn = (
        "gpu" + "".join(dice.choices(["1", "0", "-1", "-b"], k=dice.randint(1, 3)))
        for _ in range(12)
    )
    own, *others = names = list(dict.fromkeys(drawn))
    assert hider(own, *others).text(", ".join(names)) == ", ".join(
        [own, *[OTHER_NODE] * len(others)]
    )


def test_another_nodes_serial_of_zeros_hides_no_zero():
    ranks = (Rank(0, "a", "cuda:0"), Rank(1, "b", "cuda:0", facts={"serial": "0"}))
    assert Hider(replace(healthy(), ranks=ranks), "a").text("GPU 0") == "GPU 0"

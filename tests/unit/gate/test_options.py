"""How a node of the gate finds its place in a job."""

import socket

import pytest

from meshproof.core.errors import UsageError
from meshproof.gate import options, place

STEP = {
    "SLURM_JOB_ID": "4711",
    "SLURM_STEP_ID": "0",
    "ENVIRONMENT": "BATCH",
    "SLURM_NNODES": "8",
    "SLURM_JOB_NODELIST": "GPU_[01-08]",
    "SLURM_STEP_NUM_NODES": "3",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NODELIST": "GPU_[02,07-08]",
    "SLURM_NODEID": "1",
    "SLURMD_NODENAME": "GPU_07",
}
BATCH = {name: value for name, value in STEP.items() if "STEP" not in name}
WORKER = {
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_USE_AGENT_STORE": "True",
    "PET_NNODES": "1:4",
    "LOCAL_WORLD_SIZE": "1",
    "WORLD_SIZE": "3",
    "RANK": "2",
    "MASTER_ADDR": "head",
    "MASTER_PORT": "29500",
}


@pytest.fixture(autouse=True)
def every_name_resolves(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [])


def parse(flags="", **environment):
    return options.parse(flags.split(), environment)


def place_of(flags="", **environment):
    node = parse(flags, **environment).node
    return node.nodes, node.node_rank, node.address


def test_a_slurm_step_needs_no_flag():
    gate = parse(**STEP)
    assert place_of(**STEP) == (3, 1, "GPU_02")
    assert (gate.node.name, gate.names) == ("GPU_07", ("GPU_02", "GPU_07", "GPU_08"))


def test_two_slurm_jobs_on_one_node_keep_apart():
    one, other = (parse(**STEP | {"SLURM_JOB_ID": job}).node for job in ("1", "2"))
    assert one.port != other.port
    assert one.run != other.run


def test_what_a_batch_script_exports_for_its_ranks_does_not_count_as_nodes():
    exported = {"WORLD_SIZE": "24", "RANK": "0", "MASTER_ADDR": "head-ib", "MASTER_PORT": "6000"}
    assert place_of(**STEP | exported) == (3, 1, "head-ib")
    assert parse(**STEP | exported).node.port == 6000
    alone = BATCH | {"SLURM_NNODES": "1", "SLURM_NTASKS": "8", "SLURM_NODEID": "0"}
    assert place_of(**alone, WORLD_SIZE="8", MASTER_ADDR="head") == (1, 0, "head")


def test_flags_beat_slurm():
    assert place_of("--nodes 2 --node-rank 0 --address a", **BATCH) == (2, 0, "a")


def test_an_indexed_job_gives_the_rank():
    assert place_of("--nodes 4 --address a", JOB_COMPLETION_INDEX="3") == (4, 3, "a")


@pytest.mark.parametrize(
    "flags",
    ["--nnodes 2 --node-rank 1 --master-addr a", "--nnodes=2 --node_rank=1 --master_addr=a"],
)
def test_torchruns_flags_give_the_place_unless_slurm_does(flags):
    assert place_of(f"-- torchrun {flags} train.py --nnodes 9") == (2, 1, "a")
    assert place_of(f"-- torchrun {flags} train.py", **STEP) == (3, 1, "GPU_02")


def test_torchruns_flags_for_one_node_or_for_a_shell_to_work_out_are_passed_over():
    assert place_of("-- torchrun --master-addr a --node-rank 0 train.py") == (1, 0, "")
    pod = {"WORLD_SIZE": "2", "RANK": "1", "MASTER_ADDR": "a"}
    assert place_of("-- sh -c torchrun --nnodes 2 --master-addr job-$N", **pod) == (2, 1, "a")


def test_a_master_pod_that_is_told_localhost_still_listens_for_the_others():
    master = {"MASTER_ADDR": "localhost", "WORLD_SIZE": "2", "RANK": "0"}
    assert place_of(**master) == (2, 0, "localhost")
    assert place_of(**master, KUBERNETES_SERVICE_HOST="api") == (2, 0, socket.gethostname())


def test_as_torchruns_only_worker_it_leaves_the_port_to_torchrun():
    assert place_of(**WORKER) == (3, 2, "head")
    for port in ("29500", "20000", "28999"):
        assert parse(**WORKER | {"MASTER_PORT": port}).node.port != int(port)


def test_slurm_is_asked_for_the_address_of_a_name_that_is_no_host_name(monkeypatch, tmp_path):
    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert place.address_of("n1") == "n1"
    (tmp_path / "scontrol").write_text(
        '#!/bin/sh\necho "NodeName=$3 NodeAddr=$3-ib NodeHostName=x"'
    )
    (tmp_path / "scontrol").chmod(0o755)
    assert place.address_of("n1") == "n1-ib"


def test_all_after_the_dashes_is_the_commands():
    gate = parse("--timeout 2m -- torchrun --timeout 1 -- --help")
    assert (gate.node.timeout, gate.node.start_timeout, gate.node.profile) == (120, 120, "gate")
    assert gate.command == ("torchrun", "--timeout", "1", "--", "--help")


@pytest.mark.parametrize(
    ("flags", "environment", "said"),
    [
        ("python train.py", {}, "put -- before a command"),
        ("--token=secret", {}, r"does not take --token\. "),
        ("--", {}, "no command follows"),
        ("-- torchrun --nnodes 2 --rdzv-backend c10d train.py", {}, "needs its own --node-rank"),
        ("-- torchrun --nnodes 1:4 train.py", {}, "elastic"),
        ("", {"OMPI_COMM_WORLD_SIZE": "2"}, "how many nodes"),
        ("--timeout soon", {}, "expected a time"),
        ("--out=", {}, "expected a folder"),
        ("--duration 1h", {}, "does not fit into the --timeout"),
        ("", {"JOB_COMPLETION_INDEX": "0"}, "how many nodes"),
        ("--nodes 2", {"JOB_COMPLETION_INDEX": "0"}, "--address must name node 0"),
        ("", {"PET_NNODES": "2:4"}, "elastic"),
        ("", WORKER | {"LOCAL_WORLD_SIZE": "8"}, "meshproof gate -- torchrun"),
        ("", STEP | {"SLURM_STEP_NUM_TASKS": "24"}, "more than one a node"),
        ("", STEP | {"SLURM_STEP_ID": "4294967290"}, "srun did not start"),
        ("", BATCH, "srun did not start"),
        ("", {"SLURM_JOB_ID": "1", "SLURM_NNODES": "2"}, "srun did not start"),
        ("", STEP | {"SLURM_STEP_NUM_NODES": "three"}, "SLURM_STEP_NUM_NODES is 'three'"),
        ("", STEP | {"SLURM_STEP_NODELIST": "n[1-999999999]"}, "--address must name node 0"),
    ],
)
def test_where_it_cannot_work_it_says_what_to_do(flags, environment, said):
    with pytest.raises(UsageError, match=said):
        parse(flags, **environment)

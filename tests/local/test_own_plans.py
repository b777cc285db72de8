"""Users' own plans, right and wrong, through `parity.check` and `assert_parity`."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support import ROOT, STAGED, meshproof, staged

SCRIPT = """\
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from meshproof.testing import assert_parity

mesh = init_device_mesh("cpu", (2,))
recipe = {
    "model": lambda: torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 4)),
    "batch": lambda: (torch.randn(3, 4), torch.randn(3, 4)),
    "loss": lambda output, batch: (output - batch[1]).square().mean(),
    "mesh": mesh,
}


def wrong_on_one_rank(model):
    if dist.get_rank() == 1:
        model[0].register_forward_hook(lambda _, args, output: output + 1)
    fully_shard(model, mesh=mesh)


assert_parity(parallelize=lambda model: fully_shard(model, mesh=mesh), **recipe)
try:
    assert_parity(parallelize=wrong_on_one_rank, **recipe)
except AssertionError as error:
    Path(f"rank{dist.get_rank()}").write_text(str(error))
assert "pytest" not in sys.modules
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    return meshproof("run", "--ranks-per-node=2", *staged("own_plans"), folder=folder)


def test_right_plans_pass_in_the_layouts_that_their_marks_choose(ran):
    right = {
        name.split("test_right_")[1]: s for name, s in ran.statuses().items() if "right" in name
    }
    assert right == dict.fromkeys(
        [
            *("layouts[dp2-tp1]", "layouts[dp1-tp2]", "strided[dp1-tp2]", "tokens[dp2-tp1]"),
            *("experts_in_bfloat16[dp2-tp1]", "but_unsplit[dp2-tp1]"),
            *("collective_in_the_loss[dp2-tp1]", "but_one_batch[dp1-tp2]"),
        ],
        "passed",
    ), ran.output


@pytest.mark.parametrize(
    ("check", "phase", "module", "words"),
    [
        ("all_reduce[dp1-tp2-forward", "forward", "layers.1.mlp.down", "all-reduce missing"),
        ("all_reduce[dp1-tp2-backward", "backward", "layers.1.mlp.up", "all-reduce missing"),
        ("undeclared", "forward", "layers.0.mlp.up", "slices={'layers.0.mlp.up.weight'"),
        ("halves", "forward", "layers.1.mlp", "as computed in layers.1.mlp"),
        ("untied", "backward", "embedding", "head.weight is tied to embedding.weight"),
        ("seeds", "forward", "layers.0.mlp.outer", "seed them alike"),
        ("mean_of_means", "backward", "layers.2.mlp.down", "a mean of the ranks' means"),
        ("collective_in", "backward", "layers.2.mlp.down", "factor of the data-parallel size"),
        ("sum", "backward", "layers.1.mlp.down", "is an average a sum?"),
        ("no_data_parallel", "backward", "layers.2.mlp.down", "no FSDP or DDP"),
        ("local_norm", "update", "embedding", "is the norm a local one"),
        ("buffer", "update", "layers.1.mlp", "buffer layers.1.mlp.load"),
        ("under_train[dp1-tp2-forward", "forward", "2", "output of 2"),
        ("under_train[dp1-tp2-backward", "backward", "2", "gradient of 2.weight"),
    ],
)
def test_a_bug_fails_at_its_module_and_accuses_the_plan(ran, check, phase, module, words):
    case = ran.case(f"test_wrong_{check}")
    assert case["status"] == "failed", ran.output
    assert [case["location"][key] for key in ("step", "phase", "module")] == [1, phase, module]
    assert module in case["message"]
    assert words in case["detail"]
    assert "the plan is at fault" in case["message"]
    assert case["culprits"] == []


def test_no_tolerance_lets_a_mean_of_means_pass(ran):
    message = ran.case("within_the_tolerance")["message"]
    assert "not weighed by count; the loss is a mean of the ranks' means" in message


def test_each_modules_error_shows_where_it_begins(ran):
    errors = ran.case("all_reduce[dp1-tp2-forward")["modules"]["errors"]
    wrong = [name for name, (forward, _, _) in errors.items() if (forward or 0) > 1]
    assert wrong[0] == "layers.1.mlp.down"
    assert errors["layers.0"][0] < 1 < errors["layers.2"][0]
    assert "first wrong: layers.1.mlp.down" in (ran.out / "report.html").read_text()


def test_an_axis_that_no_case_of_a_check_splits_is_a_caveat(ran):
    assert "over tp of size 1" in ran.output.splitlines()[-1]
    assert "over tp of size 1" in ran.case("but_unsplit")["notes"][0]
    assert not ran.case("layouts[dp2-tp1]")["notes"]


def test_ranks_that_share_a_batch_or_a_mask_are_pointed_out(ran):
    assert "different batches" in ran.case("but_one_batch")["notes"][0]
    (note,) = ran.case("layouts[dp1-tp2]")["notes"]
    assert "same random numbers" in note
    assert "inner" in note
    assert "outer" not in note


def test_a_tolerance_of_the_users_own_is_shown(ran):
    assert ran.case("right_strided")["bound"] == 2e-5
    assert "its own tolerance, 2.0e-05" in (ran.out / "report.html").read_text()


def test_a_mesh_that_does_not_exist_is_refused(tmp_path):
    text = (STAGED / "own_plans.py").read_text().replace('mesh("tp")', 'mesh("tpp")')
    (tmp_path / "test_typo.py").write_text(text)
    listed = meshproof("list", "--device=cpu", "--checks=test_typo.py", folder=tmp_path)
    assert listed.code == 2
    assert "the mark mesh takes some of 'dp', 'tp', 'dp-tp'" in listed.output


def test_a_bare_script_gets_the_same_error_on_every_rank(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "PYTHONPATH": str(ROOT)}
    ended = subprocess.run(
        [*torchrun, *loopback, "script.py"],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert ended.returncode == 0, ended.stderr
    first, second = ((tmp_path / f"rank{rank}").read_text() for rank in (0, 1))
    assert first == second
    assert first.startswith("step 1, output of 0: error")
    assert "(rank 1)" in first

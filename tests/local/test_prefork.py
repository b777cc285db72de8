"""Ranks are forked from a process that has loaded torch, unless that could harm them."""

import pytest

from tests.support import meshproof, staged

# Stand-ins for a driver that starts while torch loads, and for torch's own note of that.
_OBSTACLES = {
    "has started a thread": "threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "has opened /dev/zero": "kept = open('/dev/zero')",
    "might refuse a forked process": "import torch; torch.cuda._is_in_bad_fork = lambda: True",
}


def run(folder, in_torchrun):
    (folder / "sitecustomize.py").write_text(
        "import os, sys, threading\n"
        "STARTED_IN = os.getpid()\n"
        f"if 'meshproof.node.torchrun' in sys.orig_argv:\n    {in_torchrun}\n"
    )
    world = ("--ranks-per-node=2", f"--env=PYTHONPATH={folder}")
    ran = meshproof("run", *world, *staged("origin"), folder=folder)
    assert ran.code == 0, ran.output
    origins = {rank["facts"]["started_in"] for rank in ran.results["ranks"]}
    return origins, (ran.out / "logs" / "node-0.log").read_text()


def test_the_ranks_of_a_node_share_one_start(tmp_path):
    origins, log = run(tmp_path, "pass")
    assert len(origins) == 1
    assert "by itself" not in log


@pytest.mark.parametrize("why", _OBSTACLES)
def test_no_rank_is_forked_from_a_process_with_a_driver_in_it(tmp_path, why):
    origins, log = run(tmp_path, _OBSTACLES[why])
    assert len(origins) == 2
    assert why in log

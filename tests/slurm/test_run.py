"""Runs that go to their end."""

import re

from tests.slurm import runs
from tests.staged.long_failure import DETAIL
from tests.support import eventually


def test_a_long_failure_arrives_whole_within_an_allocation_that_goes_on(slurm):
    nodes = slurm.take(2)
    held = ("salloc", f"--nodelist={','.join(nodes)}", "--ntasks-per-node=2", "--cpus-per-task=2")
    then = ("sh", "-c", '"$@"; code=$?; srun echo the job goes on; exit $code', "sh")
    run = ("meshproof", "run", *runs.SMALL, *runs.staged(slurm, "long_failure"))
    ran = slurm.run(*held, *then, *run, env={"SLURM_LABELIO": "1"})
    assert (ran.code, ran.results["problems"]) == (1, []), ran.output
    assert list(runs.verdicts(ran)) == nodes
    for node in (0, 1):
        log = (ran.out / f"logs/node-{node}.log").read_text()
        (record,) = re.findall(r".* CaseEnded .*", log)
        assert len(record) > 6000
    detail = ran.case("test_long_failure")["detail"]
    assert DETAIL[:1200] in detail
    assert DETAIL[-1200:] in detail
    assert "the job goes on" in ran.output
    eventually(lambda: not slurm.queue(), "salloc's job to end")
    runs.assert_nothing_left(slurm)


def test_a_rendered_script_runs_and_attach_finishes_it(slurm):
    (node,) = slurm.take(1)
    options = (*runs.SMALL, f"--node={node}", *runs.staged(slurm, "tiny"), "--name=by-hand")
    assert "READY" in slurm.run("meshproof", "preflight", *options).output
    (slurm.folder / "job.sh").write_text(slurm.run("meshproof", "render", *options).output)
    assert slurm.run("sbatch", "--begin=now+3", "job.sh").code == 0
    ran = slurm.run("meshproof", "attach", "by-hand", "--on=slurm")
    assert (ran.code, runs.verdicts(ran)) == (0, {node: "qualified"}), ran.output
    runs.assert_nothing_left(slurm)


def test_a_detached_run_keeps_its_name_until_cleanup(slurm):
    nodes = slurm.take(1)
    options = ("--name=left", "--detach", "--slurm-option=--hold")
    assert runs.start(slurm, nodes, "tiny", *options).finish().code == 0
    again = runs.start(slurm, nodes, "tiny", *options).finish()
    assert (again.code, len(slurm.queue())) == (3, 1), again.output
    assert "meshproof cleanup left --on=slurm" in again.results["reason"]
    assert slurm.run("meshproof", "cleanup", "left", "--on=slurm").output == "removed left\n"
    runs.assert_nothing_left(slurm)


def test_make_conformance_passes_on_four_nodes(slurm):
    nodes = slurm.take(4)
    checks = " ".join(runs.staged(slurm, "tiny"))
    variables = ("ON=slurm", "NODES=4", "DEVICE=cpu", "RANKS_PER_NODE=1", f"ARGS={checks}")
    for name in ("Makefile", "pyproject.toml", ".venv"):
        (slurm.folder / name).symlink_to(slurm.root / name)
    ran = slurm.run("make", "conformance", *variables)
    assert ran.code == 0, ran.output
    assert runs.verdicts(ran) == dict.fromkeys(nodes, "qualified")
    runs.assert_nothing_left(slurm)

"""The gate as a step of an ordinary user's job, and the batch script that is shipped."""

import json

from tests.support import ROOT, eventually


def test_the_script_leaves_out_the_corrupting_node_and_then_trains(slurm):
    first, bad, spare, unwanted = slurm.take(4)
    script = (ROOT / "examples/slurm/train.sbatch").read_text()
    on_cpus = f"--device=cpu --ranks-per-node=1 --checks={slurm.staged / 'bad_node.py'}"
    for shipped, here in {
        "--gpus-per-node=8": "--gpus-per-node=1",
        "meshproof gate": f"--label meshproof gate {on_cpus}",
        "--nproc-per-node=gpu": "--nproc-per-node=1",
    }.items():
        assert shipped in script
        script = script.replace(shipped, here)
    (slurm.folder / "train.sbatch").write_text(script)
    where = (f"--nodelist={first},{bad}", f"--exclude={unwanted}")
    job = ("train.sbatch", slurm.staged / "train.py")
    assert slurm.run("sbatch", *where, *job, env={"BAD_NODE": bad}).code == 0
    eventually(lambda: not slurm.queue(), "both jobs to end", 1200)

    logs = sorted(slurm.folder.glob("slurm-*.out"), key=lambda log: int(log.stem[6:]))
    stopped, trained = (log.read_text() for log in logs)
    last = [line.partition(": ")[2] for line in stopped.splitlines() if line[3:8] == "FAIL "]
    assert len(last) == 2, stopped
    assert last[0] == last[1]
    assert last[0].endswith(f"at fault: {bad}")
    assert f"{first}: task 0: Exited with exit code 1" in stopped
    assert f"{bad}: task 1: Exited with exit code 4" in stopped
    assert f"Trying again without {bad},{unwanted}" in stopped
    assert "trained on" not in stopped

    assert trained.count("trained on 2 ranks") == 2, trained
    results = json.loads((slurm.folder / f"gate-{logs[1].stem[6:]}/results.json").read_text())
    assert [node["name"] for node in results["nodes"]] == [first, spare]
    families = {case["id"].partition("::")[0] for case in results["cases"]}
    assert families == {"health", "device", "sdc", "fabric", "fsdp2_tp", "bad_node"}


def test_a_node_that_never_arrives_is_named_as_slurm_names_it(slurm):
    nodes = slurm.take(3)
    gate = f"[ $SLURMD_NODENAME = {nodes[1]} ] || meshproof gate --device=cpu --timeout=8"
    ran = slurm.run("srun", f"--nodelist={','.join(nodes)}", "sh", "-c", gate)
    assert ran.code == 3, ran.output
    assert ran.output.count(f"INCOMPLETE {nodes[1]} never arrived\n") == 2


def test_several_tasks_a_node_and_a_missing_srun_are_refused(slurm):
    where = f"--nodelist={','.join(slurm.take(2))}"
    for how in (("srun", where, "--ntasks-per-node=2"), ("salloc", where)):
        ran = slurm.run(*how, "meshproof", "gate", "--device=cpu")
        assert ran.code == 2, ran.output
        assert "`srun --ntasks-per-node=1 meshproof gate`" in ran.output

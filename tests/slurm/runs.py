"""Small runs on the nodes that a test has taken, and how they must end."""

from tests.support import REPORTS

SMALL = ("--on=slurm", "--device=cpu", "--ranks-per-node=1")


def staged(slurm, name):
    return f"--checks={slurm.staged / name}.py", f"-m{name}"


def start(slurm, nodes, checks, *options, **how):
    chosen = f"--node={','.join(nodes)}"
    return slurm.start("meshproof", "run", *SMALL, chosen, *staged(slurm, checks), *options, **how)


def verdicts(ran):
    return {node["name"]: node["verdict"] for node in ran.results["nodes"]}


def assert_nothing_left(slurm):
    assert slurm.queue() == []
    assert list(slurm.folder.glob(".meshproof*")) == []


def assert_incomplete(slurm, ran, *words):
    """Exit 3, with the cause named, the reports written, no node blamed and nothing left."""
    assert ran.code == 3, ran.output
    assert all((ran.out / report).exists() for report in REPORTS)
    for word in words:
        assert word in ran.results["reason"], ran.output
    assert ran.results["suspects"] == []
    assert set(verdicts(ran).values()) == {"untested"}
    assert_nothing_left(slurm)

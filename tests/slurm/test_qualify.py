"""A fleet of four, of which one node miscomputes."""

from tests.slurm import runs

CASES = ("-k", "test_matmul[float32] or test_every_rank_is_counted")


def test_the_bad_node_alone_fails_and_slurm_takes_the_lists(slurm):
    slurm.take(4)
    faulty = (f"--checks={slurm.staged / 'bad_node.py'}", "--env=BAD_NODE=node3")
    tiny = f"--checks={slurm.staged / 'tiny.py'}"
    ran = slurm.run("meshproof", "qualify", *runs.SMALL, *CASES, *faulty, tiny)
    assert ran.code == 1, ran.output
    good = dict.fromkeys(["node1", "node2", "node4"], "qualified")
    assert runs.verdicts(ran) == good | {"node3": "failed"}, ran.output
    runs.assert_nothing_left(slurm)

    for choice in ("--nodelist=results/good-nodes.txt", "--exclude=results/bad-nodes.txt"):
        names = slurm.run("srun", "--nodes=3", choice, "hostname").output.split()
        assert sorted(names) == list(good)

"""In a file of its own, so that other tests run while it waits."""

from tests.slurm import runs


def test_a_dead_node_is_named_and_its_peer_is_not_blamed(slurm):
    alive, dead = nodes = slurm.take(2)
    running = runs.start(slurm, nodes, "endless")
    running.wait_for_log("under way", node=1)
    slurm.afterwards(slurm.control, "node-start", dead[-1])
    slurm.control("node-stop", dead[-1])
    ran = running.finish()
    assert ran.code == 1, ran.output
    assert "NODE_FAIL" in ran.results["reason"]
    assert f"{dead} is down" in ran.results["reason"]
    assert runs.verdicts(ran) == {alive: "untested", dead: "failed"}
    assert [suspect["nodes"] for suspect in ran.results["suspects"]] == [[dead]]
    runs.assert_nothing_left(slurm)

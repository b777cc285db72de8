"""What the cluster says of a real node, in `preflight` and in `qualify`. No pod starts."""

import json

import pytest

from tests.cluster.runs import row

TYPE = "AcceleratedHardwareReady"


@pytest.mark.alone
@pytest.mark.usefixtures("node_reader")
def test_a_node_that_the_cluster_calls_sick_is_named_until_it_is_cleared(runs, kubectl, node_names):
    node = node_names[-1]

    def patch(**condition):
        changes = {"status": {"conditions": [{"type": TYPE, **condition}]}}
        kubectl("patch", "node", node, "--subresource=status", "-p", json.dumps(changes))

    def preflight():
        return runs.command("preflight", "--device=cpu").finish()

    patch(status="False", reason="NvidiaXID79Error", message="[/bold] fell off\n\x1b[2Jthe bus")
    try:
        warned = preflight()
        ran = runs.command("qualify", "--image=none:1", f"--node={node}").finish()
    finally:
        patch(**{"$patch": "delete"})
    words = r"NvidiaXID79Error: [/bold] fell off \x1b[2Jthe bus"
    state, finding = row(warned, "conditions")
    assert (warned.code, state) == (0, "warning")
    assert f"{TYPE}=False on {node} ({words})" in finding
    assert (ran.code, (ran.out / "bad-nodes.txt").read_text().split()) == (1, [node]), ran.output
    assert f"{TYPE}=False ({words})" in ran.results["nodes"][0]["why"]
    assert row(preflight(), "conditions")[0] == "ok"

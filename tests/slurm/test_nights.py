"""Four nights of `qualify --idle --quarantine`."""

from tests.slurm import runs
from tests.support import eventually


def test_a_node_goes_bad_stays_out_and_returns(slurm):
    good, bad, busy, drained = slurm.take(4)
    idle = ("meshproof", "qualify", "--idle", "--quarantine", *runs.SMALL)
    idle += ("-k", "test_matmul[float32]", f"--checks={slurm.staged / 'bad_node.py'}")

    def shown(node):
        fields = "--Format=StateLong:|,Comment:|,Reason:"
        return slurm.admin("sinfo", "-hN", "-n", node, fields).strip().split("|", 2)

    def night(code, *options, faulty="none"):
        ran = slurm.run(*idle, f"--env=BAD_NODE={faulty}", *options, as_admin=True)
        assert ran.code == code, ran.output
        assert "meshproof" not in slurm.admin("scontrol", "show", "reservation")
        return ran, {n["name"]: n["deferred"] or n["verdict"] for n in ran.results["nodes"]}

    def update(node, *changes):
        slurm.admin("scontrol", "update", f"NodeName={node}", *changes)

    refused = slurm.run(*idle, "--out=refused")
    assert (refused.code, "AdminLevel=Admin" in refused.output) == (3, True), refused.output
    for node in (bad, drained):
        slurm.afterwards(update, node, "State=UNDRAIN", "Comment=")
    update(drained, "State=DRAIN", "Reason=fan")
    update(bad, "Comment=rack 7")
    slurm.run("sbatch", f"--nodelist={busy}", "--output=/dev/null", "--wrap=sleep 3000")
    eventually(lambda: slurm.state_of(busy) == "mixed", "the other job")
    others = {good: "qualified", busy: "busy", drained: "set_aside"}

    assert night(0, "--history=history.db")[1] == others | {bad: "qualified"}

    ran, nodes = night(1, "--history=history.db", "--repeat=2", faulty=bad)
    assert nodes == others | {bad: "failed"}
    state, _, reason = marked = shown(bad)
    assert state == "drained"
    assert reason.startswith(f"meshproof {ran.results['run']} {ran.results['started']}: {bad}")

    ran, _ = night(1)  # the mark alone knows of the failure
    assert "not cleared: it has not passed with --repeat 2" in ran.case(bad)["message"]
    assert shown(bad) == marked

    assert night(0, "--history=history.db", "--repeat=2")[1] == others | {bad: "qualified"}
    eventually(lambda: shown(bad) == ["idle", "rack 7", "none"], "the resumed node's first answer")
    assert (shown(drained)[::2], len(slurm.queue())) == (["drained", "fan"], 1)

"""Runs outlive their runner, and are found again by their label alone."""

import os
import subprocess

import pytest
import yaml

from meshproof.launchers.container import ENTRY_POINT
from tests.cluster.runs import ONE_CASE, SMALL, eventually
from tests.support import REPORTS, ROOT, meshproof

SECRET = "hunter2-$(HOME)-hunter2"
WRONG_ON_RANK_1 = """
import os

def test_right():
    print(os.environ["API_TOKEN"], "and", os.environ["COLOUR"])

def test_wrong():
    assert os.environ["RANK"] != "1", "rank 1 is wrong: " + os.environ["COLOUR"]
"""
LINGER = (
    f'{ENTRY_POINT} "$@"; code=$?; '
    '[ "$JOB_COMPLETION_INDEX" = 0 ] || { sleep 6; echo "outlived it: $API_TOKEN"; }; exit $code'
)
PENDING = ("--selector=no-such-label", "--detach")


def test_attach_gives_the_whole_report_of_a_failing_run_whose_runner_was_killed(runs):
    runs.namespace.kubectl("create", "secret", "generic", "s", "--from-literal=COLOUR=hunter2-blue")
    secrets = (f"--env=API_TOKEN={SECRET}", "--env-from-secret=s")
    linger = runs.patch({"command": ["sh", "-c", LINGER, "sh"]})
    running = runs.start(
        "--nodes=2", "--name=orphan", *secrets, linger, *runs.staged(WRONG_ON_RANK_1)
    )
    running.wait_for_log("Hello")
    running.process.kill()
    (runs.folder / "staged.py").unlink()  # as on another machine

    # Node 0 ends first, and red. Its peer must still get to its own end.
    pods = runs.pods(2, phases=("Failed",))
    eventually(lambda: "Failed" in str(runs.namespace.get("jobs")[0]["status"]), "the Job's end")
    assert len(runs.namespace.get("pods")) == 2
    assert f"outlived it: {SECRET}" in runs.namespace.kubectl("logs", pods[1]["metadata"]["name"])
    (job,) = runs.namespace.get("jobs")
    assert "hunter2" not in str([each["metadata"] for each in (job, *pods)])
    assert "hunter2-blue" not in str([job, *pods])
    (checks,) = (c for c in runs.namespace.get("configmaps") if c["metadata"]["name"] == "orphan")
    assert [owner["uid"] for owner in checks["metadata"]["ownerReferences"]] == [
        job["metadata"]["uid"]
    ]

    kept = runs.command("attach", "orphan", "--keep").finish()
    assert len(runs.namespace.get("pods")) == 2
    ran = runs.command("attach", "orphan").finish()
    assert ran.code == 1, ran.output
    assert ran.results == kept.results
    assert ran.results["problems"] == []
    assert ran.statuses() == {"staged::test_right": "passed", "staged::test_wrong": "failed"}
    assert ran.case("test_wrong")["culprits"] == [1]
    assert "[hidden] and [hidden]" in (ran.out / "logs/node-0.log").read_text()
    assert "--nodes=2" in ran.results["command"]
    for file in (*REPORTS, *ran.out.glob("logs/*")):
        assert "hunter2" not in (ran.out / file).read_text()
    assert "hunter2" not in ran.output
    runs.namespace.assert_nothing_left()

    where = ("--namespace", runs.namespace.name)
    again = meshproof("attach", "orphan", *where, folder=ran.out.parent, env=runs.namespace.env)
    assert again.code == 2
    assert "there is no run orphan" in again.output
    assert again.results["verdict"] == "fail"  # the reports are still there


def test_the_shipped_job_runs_with_kubectl_alone_while_another_run_shares_the_namespace(runs):
    job, service = yaml.safe_load_all((ROOT / "k8s/job.yaml").read_text())
    (container,) = job["spec"]["template"]["spec"]["containers"]
    container |= {"image": runs.image, "resources": {}}
    container["args"] += [*SMALL, *ONE_CASE]
    runs.namespace.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all([job, service]))

    other = runs.run("--nodes=2", runs.patch({"command": ["sh", "-c", "echo only mine; exit 7"]}))
    assert "exited with code 7: only mine" in other.results["reason"]

    runs.pods(2, phases=("Succeeded",))
    logs = runs.namespace.kubectl("logs", "-l", "app.kubernetes.io/instance=meshproof", "--tail=-1")
    (runs.folder / "saved.log").write_text(logs)
    assert meshproof("report", "saved.log", folder=runs.folder).code == 0
    ran = runs.command("attach", "meshproof").finish()
    assert ran.code == 0, ran.output
    # What only the launcher could know of the accelerators reaches the verdict.
    assert "the nodes may have more" in ran.output.splitlines()[-1]
    runs.namespace.assert_nothing_left()


def test_cleanup_spares_runs_under_way_unless_told_and_never_touches_what_is_not_a_run(runs):
    def left():
        return sorted({each["metadata"]["name"] for each in runs.namespace.get("jobs,services")})

    runs.namespace.kubectl("create", "service", "clusterip", "theirs", "--clusterip=None")
    helm = ("app.kubernetes.io/name=meshproof", "app.kubernetes.io/instance=release")
    runs.namespace.kubectl("label", "service", "theirs", *helm)
    for name in ("one", "two"):
        detached = runs.run(f"--name={name}", *PENDING)
        assert detached.code == 0
        assert f"meshproof attach {name} --namespace={runs.namespace.name}" in detached.output
        assert not (detached.out / "results.json").exists()
    kept = runs.run("--name=ended", "--keep", runs.patch({"command": ["false"]}))
    assert "meshproof cleanup ended" in kept.output
    for taken in ("one", "theirs"):
        clash = runs.run(f"--name={taken}", *PENDING)
        assert clash.code == 3
        assert "already exists" in clash.results["reason"]
    assert left() == ["ended", "one", "theirs", "two"]

    runs.namespace.kubectl("wait", "--for=condition=Failed", "job/ended", "--timeout=120s")
    assert "left one, which is under way" in runs.command("cleanup").finish().output
    assert left() == ["one", "theirs", "two"]
    runs.command("cleanup", "one").finish()
    assert left() == ["theirs", "two"]
    runs.command("cleanup", "--all").finish()
    assert left() == ["theirs"]
    assert runs.namespace.get("pods") == []


@pytest.fixture
def docker():
    def run(*arguments):
        return subprocess.run(["docker", *arguments], capture_output=True, text=True).stdout.split()

    return run


def test_cleanup_removes_a_runs_containers_and_no_others(docker, namespace, tmp_path):
    ours, theirs = (f"{namespace.name}-{suffix}" for suffix in ("a", "b"))
    try:
        for run in (ours, theirs):
            labels = ("-l=app.kubernetes.io/name=meshproof", f"-l=app.kubernetes.io/instance={run}")
            image = os.environ["TEST_BASE_IMAGE"]
            docker("run", "-d", f"--name={run}", "--network=none", *labels, image, "sleep", "300")
        ran = meshproof("cleanup", ours, "--on=docker", folder=tmp_path)
        assert (ran.code, ran.output) == (0, f"removed {ours}\n")
        assert docker("ps", "-a", f"--filter=name={namespace.name}", "--format={{.Names}}") == [
            theirs
        ]
    finally:
        docker("rm", "--force", ours, theirs)

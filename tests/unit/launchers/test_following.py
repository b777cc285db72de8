"""The launcher before a stand-in for the API server, for what a real one cannot be made to do."""

import contextlib
import copy
import json
import time
from datetime import datetime, timezone

import pytest

from meshproof.core.errors import LaunchError
from meshproof.core.records import End, NodeExited, Waiver, encode
from meshproof.core.serialization import to_data
from meshproof.launchers.command import run_again
from meshproof.launchers.container import labels
from meshproof.launchers.events import Behind, RunProblem
from meshproof.launchers.interface import QuotaFull
from meshproof.launchers.kubernetes import (
    kinds,
    logs,
    node_listing,
    preflight,
    runs,
    startup,
    tracker,
    watch,
)
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.launch import KubernetesLaunch, Shared
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.runs import Submitted
from tests.settings import load
from tests.stored.observe import invoke, released
from tests.support import eventually

NOW = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


class StandInCluster(Cluster):
    """Lists and logs work unless they are `refused`. A watch never does."""

    last = End("told to stop", told_to_stop=True)  # so only the pod's status can say why

    def __init__(self, **objects):
        self.namespace, self.objects, self.refused, self.deleted = "n", objects, set(), []

    def get(self, what, path, patience=None, **query):
        if (plural := path.rpartition("/")[2]) in self.refused:
            raise ApiError(what, "forbidden", 403)
        return {"items": self.objects.get(plural, []), "metadata": {"resourceVersion": "1"}}

    def stream(self, what, path, silence, **query):
        if "watch" in query or "logs" in self.refused:
            raise ApiError(what, "no agent available", 500)
        yield f"{NOW} {encode('r', 0, 0, self.last)}\n".encode()

    def create(self, resource, manifest, dry_run=False):
        if asked := manifest.get("spec", {}).get("resourceAttributes"):
            return {"status": {"allowed": asked["resource"] not in self.refused}}, []
        if dry_run:
            raise ApiError("create", 'admission webhook "images" denied the request: registry', 400)
        return manifest, []

    def delete(self, resource, found, patience):
        self.deleted.append(f"{resource.plural}/{found['metadata']['name']}")
        self.objects["pods"] = []


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(tracker, "_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(tracker, "_TICK_SECONDS", 0.02)
    monkeypatch.setattr(watch, "_LONGEST_PAUSE", 0.05)
    monkeypatch.setattr(logs, "_FAILURES_UNSAID", 0)


def request(run="r", **options):
    return Request.of(load({"on": "k8s", "image": "i", "device": "cpu", **options}), run)


def job(run="r", created=NOW, **options):
    made = kinds.manifests(request(run, **options))[0]
    made["metadata"] |= {"uid": f"uid of {run}", "creationTimestamp": created}
    return made


def pod(state=None, uid="first", created=NOW, **status):
    metadata = {"name": uid, "uid": uid, "creationTimestamp": created}
    metadata["annotations"] = {"batch.kubernetes.io/job-completion-index": "0"}
    metadata["ownerReferences"] = [{"uid": "uid of r"}]
    containers = [{"name": "pytorch", "containerID": "1", "state": state}] if state else []
    status = {"phase": "Running", "containerStatuses": containers, **status}
    return {"metadata": metadata, "spec": {"nodeName": f"node of {uid}"}, "status": status}


def exited(code):
    return {"terminated": {"exitCode": code, "reason": "Error"}}


class Attached:
    def __init__(self, cluster):
        found = runs.find(cluster, "r")
        settings = found.settings(load({"on": "k8s"}))
        self.launcher = KubernetesLaunch(settings, "r", found, Shared(cluster, None))
        self.events = []
        self.launcher.start()

    def until(self, kind):
        def found():
            self.events += self.launcher.poll(0.05)
            return next((event for event in self.events if isinstance(event, kind)), None)

        return eventually(found, f"an event {kind.__name__}", 60)

    def close(self):
        with contextlib.suppress(LaunchError):
            self.launcher.stop()


def attached(cluster):
    return contextlib.closing(Attached(cluster))


def test_a_node_that_ended_well_is_not_waited_for():
    cluster = StandInCluster(jobs=[job()], pods=[pod({"running": {}})])
    cluster.last = End()
    with attached(cluster) as run:
        assert run.until(NodeExited) == NodeExited(0, "finished its run")


def test_a_kill_that_the_kubelet_explains_only_later_is_no_crash():
    cluster = StandInCluster(jobs=[job()], pods=[pod(exited(137))])
    with attached(cluster) as run:
        run.until(Behind)
        cluster.objects["pods"] = [pod(exited(137), phase="Failed", reason="Evicted")]
        assert run.until(NodeExited) == NodeExited(0, "lost its pod: Evicted", removed=True)


def test_a_container_that_was_restarted_cannot_pass():
    again = pod(exited(0))
    again["status"]["containerStatuses"][0]["restartCount"] = 1
    with attached(StandInCluster(jobs=[job()], pods=[again])) as run:
        assert "first was restarted" in run.until(RunProblem).why


def test_a_kill_that_it_never_explains_is_one(monkeypatch):
    monkeypatch.setattr(tracker, "GRACE_SECONDS", -1.9)
    with attached(StandInCluster(jobs=[job()], pods=[pod(exited(137))])) as run:
        assert run.until(NodeExited).crashed


def test_the_time_limits_hold_where_pods_can_be_listed_and_not_watched():
    cluster = StandInCluster(jobs=[job(start_timeout=0.3)], pods=[pod()])
    with attached(cluster) as run, pytest.raises(LaunchError, match="had not started after"):
        run.until(NodeExited)
    assert Behind(True) not in run.events


def test_a_kind_gives_its_own_advice_when_its_operator_is_not_running(monkeypatch):
    monkeypatch.setattr(startup, "_OPERATOR_SECONDS", 0.1)
    cluster = StandInCluster(pytorchjobs=[job(kind="pytorchjob")])
    said = "after 0.1 s: .* no operator has taken it up. Start Kubeflow's"
    with attached(cluster) as run, pytest.raises(LaunchError, match=said):
        run.until(NodeExited)


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_run_is_submitted_detached_and_attached_by_the_commands(kind, monkeypatch, tmp_path):
    class Storing(StandInCluster):
        def create(self, resource, manifest, dry_run=False):
            manifest["metadata"] |= {"uid": "uid of r", "creationTimestamp": NOW}
            self.objects[resource.plural] = [manifest]
            return manifest, []

    ended = pod(exited(127))
    ended["metadata"]["labels"] = {"training.kubeflow.org/replica-index": "0"}
    cluster = Storing(pods=[ended])
    for module in ("cluster", "launch"):
        monkeypatch.setattr(f"meshproof.launchers.kubernetes.{module}.Cluster", lambda *_: cluster)
    flags = ("--on=k8s", "--image=i", "--device=cpu", "--name=r", "--skip-preflight", "--detach")
    submitted = invoke("run", *flags, f"--kind={kind}", "-n", "ml", f"--out={tmp_path}")
    assert "meshproof attach r --namespace=ml" in submitted.output
    assert invoke("attach", "r", f"--out={tmp_path}").exit_code == 3
    assert json.loads((tmp_path / "results.json").read_text())["launcher"] == "k8s"
    assert cluster.deleted[0] == f"{kind}s/r"


def test_one_of_many_runs_does_not_wait_for_a_quota():
    refusal = {"reason": "FailedCreate", "message": 'pods "r-0" is forbidden: exceeded quota: q'}
    with attached(StandInCluster(jobs=[job()], events=[refusal])) as run, pytest.raises(QuotaFull):
        run.until(NodeExited)


def test_pods_whose_logs_could_not_be_read_are_kept_and_attach_gets_them_later(monkeypatch):
    monkeypatch.setattr(logs, "_SECONDS_OF_FAILURE", 0)
    cluster = StandInCluster(jobs=[job()], pods=[pod(exited(1))])
    cluster.refused = {"logs"}
    with attached(cluster) as run:
        assert "no agent available" in run.until(NodeExited).why
        with pytest.raises(LaunchError, match=r"kept.*meshproof attach r"):
            run.launcher.stop()
    assert cluster.deleted == []
    cluster.refused = set()
    with attached(cluster) as run:
        assert run.until(NodeExited).why == "exited with code 1"
    assert cluster.deleted == ["jobs/r"]


def test_running_pods_outlast_an_outage_of_every_log(monkeypatch):
    monkeypatch.setattr(tracker, "LONGEST_OUTAGE", 0.5)
    cluster = StandInCluster(jobs=[job()], pods=[pod({"running": {}})])
    cluster.refused = {"logs"}
    with attached(cluster) as run, pytest.raises(LaunchError, match="no log could be read"):
        run.until(NodeExited)
    assert [event for event in run.events if isinstance(event, Behind)][-1].holds
    assert cluster.deleted == []


@pytest.mark.parametrize(
    ("generation", "pods_made", "second"), [(2, 1, False), (4, 0, True), (2, 2, True)]
)
def test_attach_tells_a_second_attempt(generation, pods_made, second):
    admitted = job(queue="team") | {"status": {"conditions": [{"type": "Suspended", "status": ""}]}}
    admitted["metadata"]["generation"] = generation
    events = [{"reason": "SuccessfulCreate", "message": "Created pod: r-0"}] * pods_made
    with attached(StandInCluster(jobs=[admitted], pods=[pod(exited(0))], events=events)) as run:
        run.until(NodeExited)
    assert any(isinstance(event, RunProblem) for event in run.events) == second


def test_of_two_pods_for_one_node_attach_takes_the_first():
    pods = [pod(exited(0), "again"), pod(exited(1), created="2020-01-01T00:00:00Z")]
    with attached(StandInCluster(jobs=[job()], pods=pods)) as run:
        assert run.until(NodeExited).why == "exited with code 1"


def test_attach_needs_no_file_of_the_machine_that_submitted(tmp_path):
    files = {"baseline": tmp_path / "old.json", "previous": tmp_path / "old.json"}
    for file in (tmp_path / "test_a.py", tmp_path / "old.json"):
        file.touch()
    waivers = (Waiver("a::*", "a reason", "2999-01-01"),)
    made = job(checks=[tmp_path / "test_a.py"], waivers=waivers, label=True, **files)
    assert Submitted("job", made).settings(load({"on": "k8s"})).cases.baseline == files["baseline"]
    for file in tmp_path.iterdir():
        file.unlink()
    settings = Submitted("job", made).settings(load({"on": "k8s"}))
    assert (settings.cases.waivers, settings.cases.baseline, settings.fleet.previous) == (
        waivers,
        None,
        None,
    )
    assert f"--checks={tmp_path}/test_a.py" in run_again(settings)
    with attached(StandInCluster(jobs=[made])) as run:
        assert "old.json is not here" in run.until(RunProblem).why


@pytest.mark.parametrize("manifests", released("manifests").values(), ids=range(4))
def test_attach_reads_the_settings_that_the_release_stored(manifests):
    workload = copy.deepcopy(manifests[0])
    annotations = workload["metadata"]["annotations"]
    stored = annotations["meshproof/settings"]
    annotations["meshproof/settings"] = json.dumps(stored)
    own = load({"on": "k8s", "namespace": "mine"})
    settings = Submitted(workload["kind"].lower(), workload).settings(own)
    read = json.loads(json.dumps(to_data(settings.without_secrets().changed()), default=str))
    assert {name: read[name] for name in stored} == stored
    assert settings.launcher.namespace == "mine"


def service(run, owner=None):
    owners = [{"uid": owner}] if owner else []
    return {"metadata": {"name": run, "labels": labels(run), "ownerReferences": owners}}


def leftovers(cluster, monkeypatch, run=None):
    monkeypatch.setattr(runs, "Cluster", lambda *_: cluster)
    return {each.run: each.under_way for each in runs.leftovers(load({"on": "k8s"}).launcher, run)}


def test_cleanup_spares_the_service_of_a_run_that_it_cannot_see(monkeypatch):
    cluster = StandInCluster(services=[service("owned", "uid"), service("applied")])
    assert leftovers(cluster, monkeypatch) == {"applied": False}
    cluster.refused = {"jobs"}
    assert leftovers(cluster, monkeypatch) == {"applied": True}


def test_a_later_run_of_the_same_name_keeps_its_service():
    cluster = StandInCluster(services=[service("r", "uid of a later one")])
    runs.remove(cluster, Submitted("job", job()), 1)
    assert cluster.deleted == ["jobs/r"]


def test_cleanup_takes_a_run_that_has_been_queued_beyond_its_deadline(monkeypatch):
    day_ago = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 24 * 3600))
    patient = job("patient", day_ago, queue="team", queue_timeout="48h")
    cluster = StandInCluster(jobs=[job(queue="team"), job("old", day_ago, queue="team"), patient])
    assert leftovers(cluster, monkeypatch) == {"r": True, "old": False, "patient": True}


def test_a_fleets_name_stands_for_its_runs(monkeypatch):
    cluster = StandInCluster(jobs=[job(name) for name in ("f-r1-12", "f-r2-1-3", "f-rest", "ff")])
    assert set(leftovers(cluster, monkeypatch, "f")) == {"f-r1-12", "f-r2-1-3"}


def states(cluster, **options):
    found = preflight.examine(cluster, node_listing.fitted(request(**options), None))
    return {finding.check: finding.state.value for finding in found}


def test_an_image_policy_blocks_only_an_image_that_was_given():
    assert states(StandInCluster())["admission"] == "blocked"
    assert states(StandInCluster(), image=preflight.NO_IMAGE)["admission"] == "unknown"


def test_only_the_rights_that_this_run_needs_can_block_it(tmp_path):
    (tmp_path / "test_a.py").touch()
    cluster = StandInCluster()
    cluster.refused = {"events", "configmaps"}
    assert states(cluster)["rights"] == "warning"
    assert states(cluster, checks=[tmp_path])["rights"] == "blocked"


def test_a_secret_annotation_is_on_the_pods_and_nowhere_else():
    given = ["vault.example.com/api-token=hunter2", "hook=https://me:hunter2@host", "team=ml"]
    made = job(annotation=given)
    shown = json.dumps(made["metadata"]), str(run_again(request(annotation=given).settings))
    assert [("hunter2" in text, "team=ml" in text) for text in shown] == [(False, True)] * 2
    assert json.dumps(made["spec"]["template"]).count("hunter2") == 2

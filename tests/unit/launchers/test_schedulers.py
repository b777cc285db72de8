"""Kueue and gang schedulers, as stand-ins for their objects show them."""

import json

import pytest

from meshproof.core.errors import LaunchError
from meshproof.launchers.interface import NodesTaken
from meshproof.launchers.kubernetes import kinds, startup, status, waiting
from meshproof.launchers.kubernetes.nodes import HOSTNAME, REQUIRED, Node
from tests.unit.launchers.listed_cluster import GPU, ListedCluster, named, node

FLAVORS = {"spot": {"pool": "spot"}, "reserved": {"pool": "reserved"}, "old": {"age": "old"}}


def with_kueue(topology=None, **more):
    group = {"coveredResources": ["cpu", GPU], "flavors": [{"name": name} for name in FLAVORS]}
    specs = {name: {"nodeLabels": each, "topologyName": topology} for name, each in FLAVORS.items()}
    objects = {
        "localqueues": [named("team", spec={"clusterQueue": "all"})],
        "clusterqueues": [named("all", spec={"resourceGroups": [group]})],
        "resourceflavors": [named(name, spec=spec) for name, spec in specs.items()],
        "topologies": [named(t, spec={"levels": [{"nodeLabel": t}]}) for t in (HOSTNAME, "rack")],
    }
    nodes = [
        node(f"{pool}-{n}", labels=FLAVORS[pool]) for pool in ("spot", "reserved") for n in "12"
    ]
    return ListedCluster(*nodes, node("stray"), **objects | more)


def flavors_open_to(spec):
    """As Kueue judges them: by the terms on the flavors' labels, and never by names."""
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    terms = [{"matchExpressions": term.get("matchExpressions")} for term in terms]
    pod = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    return [name for name, labels in FLAVORS.items() if Node("", labels, {}).is_chosen_by(pod)]


def test_named_nodes_are_admitted_only_under_their_own_flavor():
    cluster, chosen = with_kueue(), {"queue": "team", "node": ["reserved-1", "reserved-2"]}
    assert flavors_open_to(cluster.listed(**chosen).spec) == ["reserved"]
    assert cluster.schedulable(**chosen) == chosen["node"]
    assert cluster.findings("flavors", **chosen)[0][0] == "ok"
    cluster.forbidden = ["resourceflavors"]
    assert cluster.findings("flavors", **chosen)[0][0] == "unknown"


def test_nodes_of_two_flavors_are_refused_and_never_grouped(monkeypatch):
    cluster = with_kueue()
    ((state, text),) = cluster.findings("flavors", queue="team", node=["spot-1", "reserved-1"])
    assert (state, "one flavor" in text) == ("blocked", True)
    members = cluster.members(monkeypatch, queue="team")
    assert members["spot-1"].kind == members["spot-2"].kind != members["reserved-1"].kind
    assert members["stray"].obstacle == "in no flavor of the queue team"


@pytest.mark.parametrize(
    ("topology", "options", "state"),
    [
        (HOSTNAME, {"ranks_per_node": 4}, "blocked"),
        (HOSTNAME, {"ranks_per_node": 4, "resource": ["cpu=33"]}, "ok"),
        (HOSTNAME, {"ranks_per_node": 4, "nodes": 1}, "ok"),
        (HOSTNAME, {}, "ok"),
        ("rack", {"ranks_per_node": 4}, "ok"),
    ],
)
def test_pods_that_kueue_would_put_on_one_node_are_refused(topology, options, state):
    found = with_kueue(topology).findings("flavors", **{"queue": "team", "nodes": 2} | options)
    assert found[0][0] == state


def test_preflight_tells_of_a_stopped_queue():
    stopped = {"conditions": [{"type": "Active", "status": "False", "message": "is stopped"}]}
    cluster = with_kueue(localqueues=[named("team", status=stopped)])
    ((state, text),) = cluster.findings("queue", queue="team")
    assert (state, "is stopped" in text) == ("warning", True)


@pytest.mark.parametrize(("kind", "managed"), [("job", True), ("pytorchjob", False)])
def test_preflight_tells_of_a_kind_that_kueue_passes_over(kind, managed):
    class SuspendingJobs(ListedCluster):
        def create(self, resource, manifest, dry_run=False):
            if manifest["kind"] == "Job" and "queue-name" in str(manifest["metadata"]["labels"]):
                manifest["spec"]["suspend"] = True
            return super().create(resource, manifest)

    cluster = SuspendingJobs(localqueues=[named("team")])
    assert bool(cluster.findings("kueue", queue="team", kind=kind)) != managed


def waits(cluster, pending=(), suspended=True, **options):
    """What a run says after it has waited for two minutes. Raises LaunchError if it gives up."""
    request = cluster.listed(**options).request
    unqueued = cluster.listed(**options | {"queue": "team"}).request if suspended else request
    workload = kinds.manifests(unqueued)[0] | {"status": {"startTime": "then"}}
    workload["metadata"]["uid"] = "uid"
    del workload["kind"]  # as in the items of a list
    if not suspended:
        workload["spec"].pop("suspend", None)
    said = []
    watch = startup.Startup(cluster, request.settings, said.append)
    watch._checked_at -= 120
    watch.check(workload, [status.slim(pod) for pod in pending], 0)
    return said[-1]


def unscheduled(message, **spec):
    conditions = [{"type": "PodScheduled", "status": "False", "message": message}]
    return {"metadata": {"uid": "pod"}, "spec": spec, "status": {"conditions": conditions}}


def test_a_run_that_kueue_never_takes_up_ends_after_a_minute():
    with pytest.raises(LaunchError, match=r"after 60 s.*Workload for the PyTorchJob.*frameworks"):
        waits(with_kueue(), queue="team", kind="pytorchjob")
    assert waits(with_kueue(forbidden=["workloads"]), queue="team") == "queued: in team"
    assert waits(with_kueue(workloads=[named("w")]), queue="team") == "queued: in team"


def test_a_queued_run_gives_its_own_cause_and_no_other_runs():
    held = [{"type": "QuotaReserved", "status": "False", "message": "ClusterQueue is inactive"}]
    cluster = with_kueue(workloads=[named("w", status={"conditions": held})])
    assert waits(cluster, queue="team") == "queued: in team: ClusterQueue is inactive"
    events = [
        {"involvedObject": {"name": f"job-{run}-a1b2c"}, "reason": "Any", "message": f"of {run}"}
        for run in ("r", "r-2")
    ]
    cluster = with_kueue(events=events, forbidden=["workloads"])
    assert waits(cluster, queue="team") == "queued: in team: of r"


def test_a_scheduler_that_only_the_pods_name_is_a_queue():
    def wait(scheduler):
        pod = unscheduled("no gang yet", schedulerName=scheduler)
        return waits(ListedCluster(), [pod], False, kind="pytorchjob", start_timeout=60)

    assert wait("scheduler-plugins").startswith("queued: scheduler-plugins has placed no pod")
    with pytest.raises(LaunchError, match="had not started after 60 s"):
        wait("default-scheduler")


@pytest.mark.parametrize(
    ("message", "spec", "said"),
    [
        ("1 node(s) didn't match pod anti-affinity", {HOSTNAME: "a"}, "cannot start.*assigned a"),
        ("4 node(s) didn't match Pod's node affinity", {"pool": "b"}, "a flavor of other nodes"),
    ],
)
def test_a_place_that_kueue_chose_badly_is_named(message, spec, said):
    pod = unscheduled(message, nodeSelector=spec)
    with pytest.raises(LaunchError, match=said):
        waits(ListedCluster(), [pod], False, queue="team", start_timeout=60)


def test_volcano_is_told_the_gang_and_its_queue(tmp_path):
    (tmp_path / "p.yaml").write_text(json.dumps({"spec": {"schedulerName": "volcano"}}))

    def workload(**options):
        return kinds.manifests(ListedCluster().listed(nodes=3, **options).request)[0]

    annotations = workload(pod_patch=tmp_path / "p.yaml")["metadata"]["annotations"]
    assert annotations["scheduling.volcano.sh/group-min-member"] == "3"
    queue = ["scheduling.volcano.sh/queue-name=ml"]
    policy = workload(kind="pytorchjob", annotation=queue, priority_class="low")["spec"][
        "runPolicy"
    ]
    assert policy["schedulingPolicy"] == {"queue": "ml", "priorityClass": "low"}
    assert "volcano" not in str(workload())


@pytest.mark.parametrize(
    ("volume", "count", "told"),
    [("meshproof-checks", 2, False), ("meshproof-checks", 9, True), ("shared", 1, True)],
)
def test_the_checks_may_come_a_moment_after_their_pod(volume, count, told):
    message = f'MountVolume.SetUp failed for volume "{volume}" : not found'
    event = {"type": "Warning", "reason": "FailedMount", "message": message, "count": count}
    assert (message in waiting.of_pod({"spec": {"nodeName": "a"}}, [event]).why) == told


def test_an_idle_run_gives_way_and_does_not_wait():
    pod = unscheduled(f"0/2 nodes are available: 1 Insufficient {GPU}")
    pod["status"]["conditions"][0]["reason"] = "Unschedulable"
    assert waits(with_kueue(), [pod], suspended=False).startswith("waiting")
    with pytest.raises(NodesTaken, match="Insufficient"):
        waits(with_kueue(), [pod], suspended=False, idle=True)
    with pytest.raises(NodesTaken, match="in team"):
        waits(with_kueue(workloads=[named("w")]), queue="team", idle=True)

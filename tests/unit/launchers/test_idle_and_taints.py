"""`--idle` and `--quarantine` on Kubernetes, against a stand-in for its API server."""

import copy

import pytest

from meshproof.analysis.fleet import labels
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.core.errors import UsageError
from meshproof.core.records import Deferral
from meshproof.core.results import Node, NodeVerdict
from meshproof.launchers.interface import NodeChanged
from meshproof.launchers.kubernetes import cluster_pool, taints
from meshproof.launchers.kubernetes.cluster import ApiError
from tests.settings import load
from tests.streams import aggregate_streams, whole_run
from tests.unit.launchers.listed_cluster import ListedCluster, holder, named, node

MARK = labels.label_of(Node("n", NodeVerdict.FAILED, why="wrong", run="r"))
OURS = {"key": "meshproof/failed", "effect": "NoSchedule"}
THEIRS = {"key": "theirs", "effect": "NoSchedule"}


def marked(name, record=MARK.record):
    made = node(name, taints=[OURS])
    made["metadata"]["annotations"] = {taints.ANNOTATION: record}
    return made


def pool_of(cluster, monkeypatch, **options):
    monkeypatch.setattr(cluster_pool, "Cluster", lambda *_: cluster)
    return cluster_pool.ClusterPool(load({"on": "k8s", "plan": True, "idle": True, **options}), "r")


@pytest.mark.parametrize("options", [{}, {"ranks_per_node": 1}, {"device": "cpu"}, {"queue": "q"}])
def test_a_node_is_busy_once_any_pod_has_one_of_its_devices(monkeypatch, options):
    cluster = ListedCluster(node("a"), node("b"), pods=[holder("b", gpus=1, priority=-5000)])
    members = cluster.members(monkeypatch, idle=True, **options)
    assert [each.deferred for each in members.values()] == [None, Deferral.BUSY]


def test_only_what_someone_chose_to_do_sets_a_node_aside(monkeypatch):
    down = node("down")
    down["status"]["conditions"] = []
    nodes = [node("cordoned", unschedulable=True), node("tainted", taints=[THEIRS])]
    cluster = ListedCluster(*nodes, down, marked("ours"), marked("by-hand", record=""))
    members = cluster.members(monkeypatch, idle=True, quarantine=True)
    assert {name: (bool(m.obstacle), m.deferred) for name, m in members.items()} == {
        **dict.fromkeys(["cordoned", "tainted", "by-hand"], (True, Deferral.SET_ASIDE)),
        "down": (True, None),
        "ours": (False, None),
    }


def test_earlier_results_neither_hide_a_new_node_nor_add_one_that_was_not_named(monkeypatch):
    cluster = ListedCluster(node("gpu-0"), node("gpu-1"), node("new"))
    earlier = aggregate_streams(whole_run({"a::test_b": []}))
    for names, expected in (([], ["gpu-0", "gpu-1", "new"]), (["new"], ["new"])):
        found, _ = pool_of(cluster, monkeypatch).discover(names, earlier)
        assert [each.name for each in found.members] == expected


def test_the_pods_get_the_lowest_priority_or_a_caveat_and_never_preempt(monkeypatch):
    classes = [named("meshproof-idle", value=-1000), named("urgent", value=9)]
    cluster = ListedCluster(node("a"), priorityclasses=classes)
    pool = pool_of(cluster, monkeypatch)
    assert pool.discover((), None)[0].caveats == ()
    assert pool.settings.launcher.priority_class == "meshproof-idle"
    with pytest.raises(UsageError, match="--idle never preempts"):
        cluster.fleet(monkeypatch, idle=True, priority_class="urgent")
    assert (
        "k8s/idle-priority.yaml"
        in ListedCluster(node("a")).fleet(monkeypatch, idle=True).caveats[0]
    )


class Contended(ListedCluster):
    """Someone else's change comes between the first read and the first patch."""

    def __init__(self, found, **change):
        super().__init__(found)
        self.node, self.change = found, change
        found["metadata"]["resourceVersion"] = "1"

    def find(self, *_):
        return copy.deepcopy(self.node)

    def patch(self, _resource, _name, changes):
        if self.node["metadata"]["resourceVersion"] == "1":
            self.node["spec"] |= self.change
            self.node["metadata"]["resourceVersion"] = "2"
        if changes["metadata"].get("resourceVersion", "2") != "2":
            raise ApiError("patch", "the object has been modified", 409)
        for part in ("metadata", "spec"):
            self.node[part] |= changes[part]


def test_a_taint_that_someone_adds_meanwhile_survives_a_mark_and_a_lift():
    cluster = Contended(node("n"), taints=[THEIRS])
    taints.Taints(cluster).write("n", Standing(), MARK)
    assert cluster.node["spec"]["taints"] == [THEIRS, OURS]
    assert taints.Taints(cluster).read() == {"n": Standing(MARK)}
    cluster = Contended(marked("n"), taints=[OURS, THEIRS])
    taints.Taints(cluster).write("n", Standing(MARK), None)
    assert cluster.node["spec"]["taints"] == [THEIRS]


def test_a_node_that_someone_cordons_meanwhile_is_not_touched():
    cluster = Contended(node("n"), unschedulable=True)
    with pytest.raises(NodeChanged):
        taints.Taints(cluster).write("n", Standing(), MARK)
    assert cluster.node["spec"] == {"unschedulable": True}


@pytest.mark.parametrize("record", ["", "[]", "{", '{"name": "n", "verdict": "qualified"}'])
def test_a_taint_without_the_record_of_a_failure_is_someone_elses(record):
    assert taints.standing(marked("n", record)) == Standing(None, held=True)

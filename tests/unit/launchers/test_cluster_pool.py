"""Which nodes a cluster's fleet has, from a stand-in API server that only lists."""

import resource
from collections import defaultdict

import pytest

from benchmarks.fleet import fake_node
from benchmarks.simulation import Fleet
from meshproof.core import job_names, open_files
from meshproof.core.records import FleetNode
from meshproof.launchers.container import RUN_LABEL
from meshproof.launchers.kubernetes import cluster_pool
from meshproof.launchers.kubernetes.resources import NODES, PODS
from tests.settings import load


class StandInCluster:
    def __init__(self):
        self.objects = defaultdict(list, {NODES.plural: [fake_node("n", n) for n in range(4)]})

    def items(self, kind):
        return self.objects[kind.plural]

    def listing(self, kind, keep, **_):
        return list(map(keep, self.items(kind))), ""


@pytest.fixture
def cluster(monkeypatch):
    made = StandInCluster()
    monkeypatch.setattr(cluster_pool, "Cluster", lambda *_: made)
    monkeypatch.setattr(open_files, "raise_limit", lambda _: None)
    return made


def discover(named=(), earlier=None, **options):
    pool = cluster_pool.ClusterPool(load(dict(on="k8s", plan=True, **options)), "new")
    return {member.name: member for member in pool.discover(named, earlier)[0].members}


@pytest.mark.parametrize(
    ("run", "busy"),
    [
        (job_names.run_of("new", job_names.of(1, 12)), False),
        (job_names.run_of("new", job_names.of(2, 1, refusals=1)), False),
        ("new-rack2-r1-1", True),
        ("", True),
    ],
)
def test_only_the_pods_of_its_own_jobs_leave_a_node_free(cluster, run, busy):
    spec = {"nodeName": "n-1", "containers": [{"resources": {"limits": {"nvidia.com/gpu": 8}}}]}
    cluster.items(PODS).append({"metadata": {"labels": {RUN_LABEL: run}}, "spec": spec})
    assert discover()["n-1"].obstacle == ("busy: other pods hold what it needs" if busy else "")


def test_a_broken_node_is_not_signed_off_for_lying_outside_the_selector(cluster):
    earlier = Fleet([FleetNode(f"n-{n}") for n in range(4)]).qualify()
    nodes = cluster.items(NODES)
    nodes[0]["metadata"]["labels"]["repaired"] = "true"
    nodes[1]["status"]["conditions"] = []
    after = Fleet(list(discover((), earlier, selector="repaired=true").values())).qualify(earlier)
    assert [node.name for node in after.nodes if node.verdict.value != "qualified"] == ["n-1"]


@pytest.mark.parametrize("named", [("n-5",), ("n-4", "n-5")])
def test_a_node_that_had_qualified_is_not_signed_off_once_it_is_gone_or_broken(cluster, named):
    earlier = Fleet([FleetNode(f"n-{n}") for n in range(6)]).qualify()
    nodes = cluster.items(NODES)
    nodes.append(fake_node("n", 4))
    nodes[0]["spec"] = {"unschedulable": True}
    nodes[1]["status"]["conditions"] = []
    nodes[2] = fake_node("n", 2, gpus=7) | {"spec": {"unschedulable": True}}
    nodes[3] = fake_node("n", 3, gpus=7)
    members = list(discover(named, earlier).values())
    assert [member.name for member in members if member.proven] == ["n-0", "n-4"]

    after = Fleet(members).qualify(earlier)
    assert [node.verdict.value for node in after.nodes] == [
        *("qualified", "untested", "untested", "failed", "qualified", "untested")
    ]
    assert after.nodes[5].why.startswith("the cluster has no such node")
    assert [past.verdict.value for past in after.nodes[5].history] == ["qualified"]


@pytest.mark.parametrize(("left", "departed"), [(4, ("n-4", "n-5")), (0, ())])
def test_a_node_that_is_gone_and_not_named_has_left_unless_all_are_gone(cluster, left, departed):
    earlier = Fleet([FleetNode(f"n-{n}") for n in range(4 - left, 6)]).qualify()
    pool = cluster_pool.ClusterPool(load({"on": "k8s", "plan": True}), "new")
    found = pool.discover((), earlier)[0]
    assert found.departed == departed
    assert {each.name for each in found.members} == {n.name for n in earlier.nodes} - {*departed}


@pytest.mark.parametrize("options", [{"history": "h.db"}, {"idle": True}, {"selector": "!other"}])
def test_no_node_has_left_when_the_earlier_ones_are_of_another_cluster(
    cluster, monkeypatch, options
):
    monkeypatch.setattr(cluster_pool.idle_priority, "choose", lambda *_: (None, ""))
    earlier = Fleet([FleetNode(f"other-{n}") for n in range(2)]).qualify()
    pool = cluster_pool.ClusterPool(load({"on": "k8s", "plan": True, **options}), "new")
    found = pool.discover((), earlier)[0]
    assert found.departed == ()
    assert {each.name for each in found.members} >= {f"n-{n}" for n in range(4)}
    assert not any(each.proven for each in found.members)


def test_naming_a_node_says_that_this_is_the_cluster(cluster):
    earlier = Fleet([FleetNode(f"other-{n}") for n in range(2)]).qualify()
    pool = cluster_pool.ClusterPool(load({"on": "k8s", "plan": True}), "new")
    assert pool.discover(("n-0",), earlier)[0].departed == ("other-0", "other-1")


XID = {"reason": "NvidiaXID79Error", "message": "fell off the bus"}
SAID = "AcceleratedHardwareReady=False (NvidiaXID79Error: fell off the bus)"


def report(cluster, number, kind="AcceleratedHardwareReady", status="False"):
    node = cluster.items(NODES)[number]
    node["status"]["conditions"].append({"type": kind, "status": status, **XID})
    return node


def verdicts(results):
    return [node.verdict.value for node in results.nodes]


def test_a_node_that_the_cluster_calls_sick_fails_until_the_condition_is_cleared(cluster):
    report(cluster, 0, status="True")
    healthy = Fleet(list(discover().values())).qualify()
    assert verdicts(healthy) == ["qualified"] * 4

    sick = report(cluster, 2)
    for earlier in (None, healthy):
        found = Fleet(list(discover((), earlier).values())).qualify(earlier)
        assert verdicts(found) == ["qualified", "qualified", "failed", "qualified"]
        assert SAID in found.nodes[2].why

    sick["status"]["conditions"][-1]["status"] = "True"
    assert verdicts(Fleet(list(discover((), found).values())).qualify(found)) == ["qualified"] * 4


def test_a_sick_node_that_its_monitor_has_cordoned_says_why(cluster):
    earlier = Fleet(list(discover().values())).qualify()
    report(cluster, 1)["spec"] = {"unschedulable": True}
    after = Fleet(list(discover((), earlier).values())).qualify(earlier)
    assert verdicts(after) == ["qualified", "untested", "qualified", "qualified"]
    assert after.nodes[1].why == f"the cluster reported {SAID}; cordoned"
    assert SAID in discover(include_cordoned=True)["n-1"].defect


@pytest.mark.parametrize(
    ("kind", "status", "device"),
    [("AcceleratedHardwareReady", "False", "cpu"), ("KernelDeadlock", "True", "auto")],
)
def test_a_fault_of_a_part_that_is_not_under_test_is_a_caveat(cluster, kind, status, device):
    def discovered(*named):
        pool = cluster_pool.ClusterPool(load({"on": "k8s", "plan": True, "device": device}), "new")
        return pool.discover(named, None)[0]

    assert discovered().caveats == ()
    report(cluster, 3, kind, status)
    (caveat,) = discovered().caveats
    assert f"{kind}={status} on n-3 (NvidiaXID79Error: fell off the bus)" in caveat
    assert not any(member.defect or member.obstacle for member in discovered().members)
    assert discovered("n-0", "n-1").caveats == ()


def test_a_node_that_falls_sick_under_load_is_kept_from_the_next_round(cluster):
    pool = cluster_pool.ClusterPool(load({"on": "k8s", "plan": True}), "new")
    pool.discover((), None)
    report(cluster, 0, "KernelDeadlock", "True")
    assert pool.look_again().away == {}
    report(cluster, 1)
    assert pool.look_again().away == {"n-1": f"the cluster reported {SAID}"}


@pytest.mark.parametrize(
    ("soft", "hard", "raised"),
    [
        (256, resource.RLIM_INFINITY, [(8192, resource.RLIM_INFINITY)]),
        (256, 4096, [(4096, 4096)]),
        (65536, 65536, []),
        (resource.RLIM_INFINITY, resource.RLIM_INFINITY, []),
    ],
)
def test_the_descriptor_limit_only_rises_and_only_as_far_as_it_may(monkeypatch, soft, hard, raised):
    asked = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (soft, hard))
    monkeypatch.setattr(resource, "setrlimit", lambda _, limits: asked.append(limits))
    open_files.raise_limit(8192)
    assert asked == raised

"""Nodes whose GPUs are in MIG mode, shared or claimed are tested as they are, and never failed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshproof.launchers.kubernetes import status
from meshproof.launchers.kubernetes.nodes import Node
from tests.unit.launchers.listed_cluster import GPU, ListedCluster, holder, node

H100 = {f"{GPU}.product": "H100"}
SLICE, GKE = "nvidia.com/mig-1g.10gb", "cloud.google.com/gke-"


def whole(name, gpus=8):
    return node(name, {GPU: gpus}, H100)


def shared(name, gpus=4, times=4, how="time-slicing", resource=GPU):
    labels = {f"{GPU}.replicas": str(times), f"{GPU}.sharing-strategy": how}
    labels[f"{GPU}.product"] = "H100" + "-SHARED" * (resource == GPU)
    return node(name, {GPU: 0} | {resource: gpus * times}, labels)


def partly_cut(name, gpus=6):
    return node(name, {GPU: gpus, SLICE: 14}, H100)


ON_GKE = {f"{GKE}gpu-sharing-strategy": "time-sharing", f"{GKE}max-shared-clients-per-gpu": "2"}
UNTESTABLE = {
    "mixed MIG": (node("n", {GPU: 0, SLICE: 56}, H100), "in MIG mode"),
    "just cut": (node("n", {GPU: 8, SLICE: 56}, H100, {GPU: 0}), "in MIG mode"),
    "no slices yet": (
        node("n", {}, H100 | {"nvidia.com/mig.config": "all-enabled"}),
        "in MIG mode",
    ),
    "single MIG": (node("n", {GPU: 56}, {f"{GPU}.product": "H100-MIG-1g.10gb"}), "in MIG mode"),
    "MIG on GKE": (node("n", {GPU: 56}, {f"{GKE}gpu-partition-size": "1g.5gb"}), "in MIG mode"),
    "MPS": (shared("n", 8, how="mps"), "GPUs shared by MPS"),
    "shared on GKE": (node("n", {GPU: 16}, ON_GKE), "GPUs shared by time-slicing"),
    "no plugin": (node("n", {}, H100 | {f"{GPU}.deploy.device-plugin": "false"}), "turned off"),
}


@pytest.mark.parametrize(("odd", "why"), UNTESTABLE.values(), ids=UNTESTABLE)
def test_a_node_that_no_pod_can_test_is_untested_and_says_why(odd, why, monkeypatch):
    cluster = ListedCluster(whole("a"), whole("b"), odd)
    members = cluster.members(monkeypatch)
    assert [member.defect for member in members.values()] == [""] * 3
    assert (why in members["n"].obstacle, members["a"].obstacle) == (True, "")
    assert cluster.pod()[:2] == ({GPU: 8}, 8)
    ((_, row),) = cluster.findings("left-out")
    assert row.startswith("n: ")
    assert why in row
    if Node.of(odd).count(GPU):  # so the scheduler would take it for a node of 8 GPUs
        assert cluster.schedulable() == ["a", "b"]
    ((state, text),) = ListedCluster(odd).findings("nodes")
    assert (state, why in text, "--device cpu" in text) == ("blocked", True, False)


@pytest.mark.parametrize("mode", ["mixed MIG", "single MIG", "MPS", "shared on GKE"])
def test_one_slice_or_replica_is_tested_where_that_is_asked_for(mode):
    resource = SLICE if mode == "mixed MIG" else GPU
    cluster, one = (
        ListedCluster(UNTESTABLE[mode][0]),
        {"accelerator": resource, "ranks_per_node": 1},
    )
    limits, ranks, caveat = cluster.pod(**one)
    assert (limits, ranks, "only 1 " in caveat) == ({resource: 1}, 1, True)
    assert cluster.findings("nodes", **one)[0][0] == "ok"
    assert cluster.pod(**one | {"ranks_per_node": 4, "backend": "gloo"})[:2] == ({resource: 1}, 4)


def test_the_whole_gpus_beside_mig_slices_are_tested_with_a_caveat(monkeypatch):
    cluster = ListedCluster(whole("a"), whole("b"), partly_cut("c"))
    fleet = cluster.fleet(monkeypatch)
    assert not any(member.defect or member.obstacle for member in fleet.members)
    limits, ranks, caveat = cluster.pod(node=["c"])
    assert (limits, ranks, fleet.caveats) == ({GPU: 6}, 6, (caveat,))
    assert caveat.startswith("c had GPUs in MIG mode")


@pytest.mark.parametrize(
    ("good", "bad", "defect"),
    [
        (partly_cut("a"), partly_cut("b", 5), "offers 5 nvidia.com/gpu, where its peers offer 6"),
        (whole("a", 4), shared("b", 3), "offers 3 nvidia.com/gpu, where its peers offer 4"),
        (whole("a"), node("b", {SLICE: 56}, H100, {SLICE: 49}), f"offers 49 of its 56 {SLICE}"),
        (whole("a"), node("b", {}, H100 | {"nvidia.com/mig.config": "all-disabled"}), "offers 0"),
        (shared("a", times=8), shared("b", times=3), ""),
        (whole("a", 4), shared("b", resource=f"{GPU}.shared"), ""),
        (whole("a"), node("b", {GPU: 8, SLICE: 56}, H100, {SLICE: 0}), ""),
    ],
)
def test_a_mode_neither_hides_a_lost_gpu_nor_feigns_one(good, bad, defect, monkeypatch):
    members = ListedCluster(good, bad).members(monkeypatch)
    assert (members["a"].defect, members["b"].defect[: len(defect) or None]) == ("", defect)


@pytest.mark.parametrize("resource", [GPU, f"{GPU}.shared"])
def test_time_sliced_gpus_get_a_rank_each_and_no_other_pod(resource, monkeypatch):
    cluster = ListedCluster(shared("a", resource=resource), shared("b", resource=resource))
    assert cluster.pod() == ({resource: 16}, 4, "")
    assert cluster.pod(resource=[f"{resource}=16"]) == ({resource: 16}, 4, "")
    assert "other pods may have slowed" in cluster.pod(ranks_per_node=4)[2]
    ((state, text),) = cluster.findings("nodes", ranks_per_node=16)
    assert (state, "shared by time-slicing" in text) == ("blocked", True)
    cluster.objects["pods"] = [holder("b", 1)]
    busy = cluster.members(monkeypatch)["b"].obstacle.startswith("busy")
    assert busy == (resource == GPU)


def test_one_replica_spans_a_lone_gpu():
    assert ListedCluster(shared("a", gpus=1)).pod()[:2] == ({GPU: 1}, 1)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(1, 8), st.integers(1, 4), st.booleans()), min_size=1, max_size=4
    ),
    st.none() | st.integers(1, 16),
)
def test_no_pod_can_land_where_its_ranks_would_share_a_gpu(shapes, ranks):
    nodes = {
        f"n{n}": (gpus, times, "mps" if mps else "time-slicing")
        for n, (gpus, times, mps) in enumerate(shapes)
    }
    cluster = ListedCluster(*(shared(name, *shape) for name, shape in nodes.items()))
    options = {"ranks_per_node": ranks} if ranks else {}
    limits, ranks, _ = cluster.pod(**options)
    for gpus, times, how in map(nodes.get, cluster.schedulable(**options)):
        if gpus * times >= limits[GPU]:
            assert ranks <= gpus
            assert limits[GPU] == 1 or times == 1 or how != "mps"


def test_a_plugin_that_refuses_a_second_replica_gets_advice():
    said = (
        "request for 'nvidia.com/gpu: 16' too large: maximum request size for shared resources is 1"
    )
    pod = {"status": {"reason": "UnexpectedAdmissionError", "message": said}}
    ending = status.ending(0, pod, None)
    assert (ending.removed, "--ranks-per-node 1" in ending.why) == (True, True)


@pytest.mark.parametrize("gpus", [4, 16])
def test_a_node_whose_gpus_are_all_unhealthy_is_not_sent_to_its_cpu(gpus):
    ((state, text),) = ListedCluster(node("n", {GPU: gpus}, {}, {GPU: 0})).findings("nodes")
    assert (state, f"with an unhealthy {GPU}: n" in text) == ("blocked", True)
    assert "--device cpu" not in text


@pytest.fixture
def claim(tmp_path):
    def patch(template):
        spec = {
            "resourceClaims": [{"name": "all", "resourceClaimTemplateName": template}],
            "containers": [{"name": "pytorch", "resources": {"claims": [{"name": "all"}]}}],
        }
        (tmp_path / "patch.yaml").write_text(json.dumps({"spec": spec}))
        return {"pod_patch": tmp_path / "patch.yaml"}

    return patch


@pytest.mark.parametrize(
    ("template", "offers", "forbidden", "limits"),
    [
        ("eight", {}, (), None),
        ("every-gpu", {GPU: 8}, (), None),
        ("every-gpu", {}, ("nodes",), None),
        ("gpu-compute-domain", {GPU: 4}, (), {GPU: 4}),
        ("rdma", {}, ("nodes",), {GPU: 8}),
    ],
)
def test_a_claim_stands_for_the_gpus_unless_it_is_for_something_else(
    claim, template, offers, forbidden, limits
):
    cluster = ListedCluster(node("n", offers), forbidden=forbidden)
    asked, ranks, caveat = cluster.pod(**claim(template))
    assert (asked, ranks) == (limits, limits and limits[GPU])
    assert ("by a claim" in caveat) == (limits is None)
    assert cluster.findings("nodes", **claim(template))[0][0] != "blocked"


def test_a_fleet_of_claimed_gpus_is_its_labelled_nodes(claim, monkeypatch):
    taints = [{"key": GPU, "effect": "NoSchedule"}]
    nodes = [node(name, {}, H100, taints=taints) for name in "ab"]
    pods = [holder("b", 0, resourceClaims=[{"name": "theirs"}])]
    cluster = ListedCluster(*nodes, whole("c"), node("cpu", {}), pods=pods)
    members = cluster.members(monkeypatch, **claim("every-gpu"))
    found = {member.name: member.defect or member.obstacle[:4] for member in members.values()}
    assert found == {"a": "", "b": "busy", "c": ""}
    assert "DRA claim" in ListedCluster(*nodes).findings("nodes")[0][1]


def test_a_thousand_replicas_are_counted_although_the_server_writes_1k():
    node = Node("a", {"nvidia.com/gpu.replicas": "125"}, {"nvidia.com/gpu": "1k"})
    assert (node.count("nvidia.com/gpu"), node.devices("nvidia.com/gpu")) == (1000, 8)

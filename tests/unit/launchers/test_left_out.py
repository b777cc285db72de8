"""Each node that a run cannot use is named, with its own reason."""

import re
import shlex
from dataclasses import replace

import pytest

from benchmarks.simulation import Fleet
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.records import FleetNode
from meshproof.core.results import Node, NodeVerdict
from meshproof.launchers.command import run_again
from tests.settings import load
from tests.synthetic import healthy
from tests.unit.launchers.listed_cluster import GPU, ListedCluster, holder, named, node


def test_a_preflight_that_is_ready_still_names_every_other_node():
    cluster = ListedCluster(
        node("good"),
        node("seven", {GPU: 7}),
        node("sick", allocatable={GPU: 7}),
        node("emptied", {}, {f"{GPU}.present": "true"}),
        node("plain", {}),
        node("held", unschedulable=True),
        node("used"),
        pods=[holder("used")],
    )
    assert cluster.findings("nodes")[0][0] == "ok"
    assert cluster.findings("left-out") == [
        ("warning", f"seven: it has too little {GPU} (7 of 8)"),
        ("warning", f"sick: it has an unhealthy {GPU} (7 of 8 work)"),
        ("warning", f"emptied: it has no {GPU}"),
        ("ok", f"plain: it has no {GPU}"),
        ("warning", "held: cordoned"),
        ("warning", "used: busy: other pods hold what it needs"),
    ]
    assert cluster.findings("left-out", node=["good", "god"], nodes=1) == [
        ("warning", "god: unknown or not selected")
    ]


def test_hundreds_are_all_named_in_rows_that_are_never_cut():
    names = [f"rack-{n}.example.com" for n in range(300)]
    cluster = ListedCluster(node("good"), *(node(name, unschedulable=True) for name in names))
    rows = [text for _, text in cluster.findings("left-out")]
    assert re.findall(r"rack[^,:]+", " ".join(rows)) == names
    assert max(map(len, rows)) < 1000


@pytest.mark.parametrize(
    ("value", "policy", "busy"),
    [(-10, "Never", "ab"), (500, "Never", "ab"), (0, None, "ab"), (50, None, "b"), (500, None, "")],
)
def test_a_priority_class_frees_only_the_nodes_that_it_can_take(value, policy, busy, monkeypatch):
    pods = [holder("a", priority=0), holder("b", 4, priority=0), holder("b", 4, priority=100)]
    classes = [named("check", value=value, preemptionPolicy=policy)]
    cluster = ListedCluster(*map(node, "abc"), pods=pods, priorityclasses=classes)
    members = cluster.members(monkeypatch, priority_class="check").values()
    assert "".join(m.name for m in members if m.obstacle.startswith("busy")) == busy
    ((state, text),) = cluster.findings("free", priority_class="check", nodes=3)
    assert (state, "cannot preempt" in text) == (("blocked", True) if busy else ("warning", False))


def test_a_priority_class_that_cannot_be_read_is_said_to_be_so(monkeypatch):
    cluster = ListedCluster(node("a"), pods=[holder("a")], forbidden=["priorityclasses"])
    (caveat,) = cluster.fleet(monkeypatch, priority_class="check").caveats
    assert "may not list priority classes" in caveat
    assert "may not list priority" in cluster.findings("free", priority_class="check")[0][1]


def test_the_last_line_gives_no_node_the_reason_of_another():
    fleet = [FleetNode("a"), FleetNode("b", obstacle="cordoned"), FleetNode("c", obstacle="busy")]
    assert "untested: b (cordoned), c (busy)" in Fleet(fleet).qualify().reason


@pytest.mark.parametrize(
    "chosen",
    [
        {"node": ["a", "b"]},
        {"selector": "rack=1", "nodes": 2},
        {"nodes": 2, "runtime_class": "gpu"},
    ],
)
def test_the_command_to_run_again_reaches_the_bad_node_once_it_is_cordoned(chosen):
    nodes = Node("a", NodeVerdict.QUALIFIED), Node("b", NodeVerdict.FAILED)
    command = run_again(load({"on": "k8s", "image": "i", **chosen}))
    results = replace(healthy(2, 1), command=command, nodes=nodes)
    again = {"node": [], "tolerate": []}
    for name, value in re.findall(r"^--([\w-]+)=(.*)", _lines(results), re.MULTILINE):
        again[name.replace("-", "_")] = (
            [*again[name], value] if name in ("node", "tolerate") else value
        )
    rack = {"rack": "1"}
    cluster = ListedCluster(
        node("a", labels=rack), *(node(name, labels=rack, unschedulable=True) for name in "bc")
    )
    assert cluster.findings("nodes", **again)[0][0] == "ok"
    assert cluster.schedulable(**again) == ["a", "b"]
    assert "add --tolerate node.kubernetes.io/unsch" in cluster.findings("nodes", **chosen)[0][1]


def _lines(results):
    return "\n".join(shlex.split(rerun_command(results.cases[0], results)))


def test_each_clouds_nodes_are_read_rightly(monkeypatch):
    def of(machine, name, offers, **spec):
        return node(name, offers, {"node.kubernetes.io/instance-type": machine}, **spec)

    network = "networking.gke.io.networks/vpc1"
    cluster = ListedCluster(
        of(
            "nd96",
            "aks",
            {GPU: 8, "rdma/ib": "1k"},
            taints=[{"key": "sku", "effect": "NoSchedule"}],
        ),
        of("mi300", "oke", {"amd.com/gpu": 8, "nvidia.com/sriov-rdma-vf": 8}),
        of("a3", "gke-0", {GPU: 8, network: 1}),
        of("a3", "gke-1", {GPU: 8}),
    )
    found = {
        m.name: m.defect or m.obstacle or m.kind for m in cluster.members(monkeypatch).values()
    }
    assert found == {
        "aks": "tainted sku",
        "oke": "8 amd.com/gpu",
        "gke-0": f"8 {GPU}",
        "gke-1": f"offers 0 {network}, where its peers offer 1",
    }

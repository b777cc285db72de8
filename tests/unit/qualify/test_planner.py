import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.core.records import FleetNode
from meshproof.launchers.kubernetes.inventory import Inventory
from meshproof.launchers.kubernetes.nodes import Node
from meshproof.qualify import planner
from meshproof.qualify.dispatch import _for_group, _Job, _next_jobs
from meshproof.qualify.planner import Group, Rules
from tests.settings import load

GPU, NIC = "nvidia.com/gpu", "rdma/ib"
MODEL, MACHINE = "nvidia.com/gpu.product", "node.kubernetes.io/instance-type"


def first_round(members, rules):
    return [group.nodes for group in planner.plan(1, FleetEvidence(members, ()), rules)]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xyz"), st.booleans()), max_size=60),
    st.integers(2, 9),
    st.none() | st.integers(1, 9),
)
def test_each_node_that_can_run_is_in_one_group_of_its_kind_and_domain(traits, size, most):
    members = [FleetNode(f"n{n}", k, d, "cordoned" * away) for n, (k, d, away) in enumerate(traits)]
    place = {each.name: (each.kind, each.domain) for each in members if not each.obstacle}
    groups = first_round(members, Rules(size, most_in_world=most))
    assert sorted(name for group in groups for name in group) == sorted(place)
    for group in groups:
        (where,) = {place[name] for name in group}
        assert len(group) <= (most or 2 * size - 1)
        assert most or len(group) >= min(size, list(place.values()).count(where))


@pytest.mark.parametrize(
    ("count", "options", "groups"),
    [
        (256, {}, 128),
        (1000, {}, 125),
        (4096, {}, 512),
        (4096, {"duration": 60}, 128),
        (1000, {"group_size": 2}, 500),
        (8, {"max_parallel": 1}, 4),
        (8, {"max_parallel": 2, "duration": 60}, 2),
    ],
)
def test_groups_grow_so_that_all_run_at_once(count, options, groups):
    settings = load(options)
    rules = planner.rules_of(settings.fleet, settings.cases.duration, None, None)
    assert len(first_round([FleetNode(f"n{n}") for n in range(count)], rules)) == groups


def test_jobs_that_run_at_once_share_no_node_and_keep_within_the_bounds():
    jobs = [_Job(2, n, Group(tuple(nodes))) for n, nodes in enumerate(["ap", "bp", "cq", "d", "e"])]

    def started(running, most_jobs, most_nodes):
        return [
            job.number for job in _next_jobs(jobs[running:], jobs[:running], most_jobs, most_nodes)
        ]

    assert started(0, 9, None) == [0, 2, 3, 4]
    assert started(1, 3, None) == [2, 3]
    assert started(0, 9, 3) == [0, 3]


def test_a_node_alone_is_not_held_to_what_takes_two():
    settings = load({"expect": ("bus_bandwidth>=300", "devices=8"), "duration": 60})
    assert _for_group(settings, Group(("a",))).cases.expect == ("devices=8",)
    assert _for_group(settings, Group(("a", "b"))).cases.expect == settings.cases.expect
    assert [_for_group(settings, Group(("a",), t)).cases.duration for t in (True, False)] == [
        60,
        None,
    ]


def node(gpus, nics=None, installed=None, cpu="224", **labels):
    offers = {n: str(v) for n, v in {GPU: gpus, NIC: nics, "cpu": cpu}.items() if v is not None}
    names = {"model": MODEL, "machine": MACHINE}
    capacity = offers | ({GPU: str(installed)} if installed else {})
    return Node("n", {names[k]: v for k, v in labels.items()}, offers, capacity=capacity)


@pytest.mark.parametrize(
    ("odd", "peers", "said"),
    [
        (node(7), [node(8)], "offers 7 nvidia.com/gpu, where its peers offer 8"),
        (node(7), [node(7), node(7), node(8)], "offers 7"),
        (node(7, installed=8), [], "offers 7 of its 8"),
        (node(4), [node(8), node(8)], "offers 4"),
        (node(0), [node(8)], "offers 0"),
        (node(None, machine="p5"), [node(8, model="H100", machine="p5")], "offers 0"),
        (node(8, nics=7), [node(8, nics=8)], "offers 7 rdma/ib"),
        (node(8), [node(8, nics="1k"), node(8, nics="1k")], "offers 0 rdma/ib"),
        (node(8), [node(8), node(8), node(8, nics=8)], ""),
        (node(4), [node(4), node(4), node(8)], ""),
        (node(4, cpu="48"), [node(8), node(8)], ""),
        (node(4, model="L4"), [node(8, model="H100")] * 2, ""),
        (node(4, machine="small"), [node(8, machine="large")] * 2, ""),
        (node(None, machine="m5"), [node(8, machine="p5")], ""),
    ],
)
def test_a_node_is_held_against_its_peer_group(odd, peers, said):
    stock = Inventory([odd, *peers], [GPU, "amd.com/gpu"], [])
    assert said in stock.defect(odd)
    assert bool(stock.defect(odd)) == bool(said)
    assert not peers or not stock.defect(peers[-1])


def test_a_node_whose_accelerators_vanished_is_still_of_the_fleet():
    healthy = [node(8, machine="p5"), node(8, machine="k3s")]
    vanished = [node(0), node(None, machine="p5"), node(None, model="H100")]
    others = [node(None), node(None, machine="m5"), node(None, machine="k3s")]
    stock = Inventory([*healthy, *vanished, *others], [GPU], [])
    assert all(map(stock.should_have_accelerators, healthy + vanished))
    assert not any(map(stock.should_have_accelerators, others))


def test_on_the_cpu_only_what_the_pods_ask_for_counts():
    nodes = [node(7, nics=1), node(8, nics=2), node(8, nics=2)]
    assert not Inventory(nodes, [], []).defect(nodes[0])
    assert Inventory(nodes, [], [NIC]).defect(nodes[0]).startswith("offers 1 rdma/ib")

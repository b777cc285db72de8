"""The nodes as `qualify` and `preflight` find them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.errors import LaunchError, UsageError
from meshproof.launchers.slurm import client, inventory, preflight
from meshproof.launchers.slurm.pool import SlurmPool
from meshproof.launchers.slurm.request import Request
from tests.settings import load
from tests.streams import aggregate_streams, whole_run


def discover(*named, **options):
    pool = SlurmPool(load({"on": "slurm", **options}), "r")
    return pool, pool.discover(named, None)[0]


def obstacles(*named, **options):
    return {member.name: member.obstacle for member in discover(*named, **options)[1].members}


def request(**options):
    return Request.to_start(load({"on": "slurm", **options}), "r").informed()


@pytest.mark.parametrize(
    ("gres", "gpus", "model"),
    [
        ("(null)", 0, ""),
        ("gpu:4", 4, ""),
        ("gpu", 1, ""),
        ("gpu:h100:8(S:0,2-3),shard:h100:64(S:0-1)", 8, "h100"),
        ("nic:2,gpu:3g.40gb:2,gpu:1080:1,gpumem:80G", 3, "3g.40gb and 1080"),
    ],
)
def test_gpus_are_counted(gres, gpus, model):
    (node,) = inventory.parse(f"n1|main|up|infinite|idle|{gres}|none").nodes.values()
    assert (node.gpus, node.model) == (gpus, model)


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [("infinite", None), ("30:00", 30), ("2:00:00", 120), ("1-01:05:00", 1505)],
)
def test_a_partitions_limit_is_read(limit, minutes):
    known = inventory.parse(f"n1|main*|up|{limit}|idle|(null)|none")
    assert known.partitions["main"].most_minutes == minutes


@given(st.text("ab|:*= ", min_size=1).map(str.strip))
def test_a_reason_may_hold_any_text(reason):
    known = inventory.parse(f"n1|main|up|infinite|drained|gpu:8|{reason}\n")
    assert (known.nodes["n1"].reason, known.nodes["n1"].gpus) == (reason, 8)


def test_only_free_nodes_are_tested_and_the_others_say_why(slurm):
    states = ("idle", "idle~", "completing", "mixed", "blocked", "idle*", "maint")
    for state in states:
        slurm.node(state, state=state)
    slurm.node("Bad_1", state="drained", why="fan | ticket 12")
    slurm.node("login", gres="(null)")
    assert obstacles() == {
        **dict.fromkeys(states[:3], ""),
        "mixed": "busy: other jobs run on it (mixed)",
        "blocked": "busy: other jobs run on it (blocked)",
        "idle*": "idle* (not responding)",
        "maint": "maint; --reservation would test it",
        "Bad_1": "drained (fan | ticket 12)",
    }
    assert obstacles("login", "bad_1") == {
        "login": "Slurm lists no GPU on it",
        "bad_1": "Slurm has no such node (is it Bad_1?)",
    }
    assert obstacles(device="cpu")["login"] == ""


def test_a_node_that_a_round_has_drained_is_away_in_the_next(slurm):
    slurm.node("n1", "n2")
    pool, _ = discover()
    slurm.nodes.pop()
    slurm.node("n2", state="draining", why="Epilog error")
    assert pool.look_again().away == {"n2": "draining (Epilog error)"}


def test_nodes_are_grouped_by_leaf_switch_kind_of_gpu_and_partition(slurm):
    slurm.node("n1", "n2")
    slurm.node("n3", gres="gpu:4", partition="old")
    slurm.answers["topology"] = (
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-3] Switches=s[1-2]\n"
        "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1,3]\nSwitchName=s2 Level=0 LinkSpeed=1 Nodes=n2"
    )
    found = [(each.kind, each.domain) for each in discover(partition="main,old")[1].members]
    assert found == [
        ("8 gpu h100 in main", "s1"),
        ("8 gpu h100 in main", "s2"),
        ("4 gpu in old", "s1"),
    ]
    assert discover()[1].caveats == ("1 node outside the default partition went untested",)


def test_a_reservation_or_an_exclusion_narrows_the_fleet(slurm):
    slurm.node("n1", "n2")
    slurm.node("n3", "n4", state="maint")
    slurm.answers["reservation"] = "ReservationName=fix Nodes=n[3-4] NodeCnt=2 Flags=MAINT"
    assert obstacles(reservation="fix") == {"n3": "", "n4": ""}
    assert obstacles(slurm_option=["--exclude=n[2-4]"]) == {"n1": ""}


@pytest.mark.usefixtures("allocation")
def test_an_allocation_is_the_fleet(slurm):
    slurm.node("n1", "n2", "n3", "n4", state="allocated")
    assert obstacles() == {"n1": "", "n2": "", "n3": ""}
    assert obstacles("n4") == {"n4": "it is not in this allocation"}


def test_hidden_nodes_must_be_named(slurm):
    slurm.answers["sinfo"] = client.Refused("sinfo: slurm_load_node: Access/permission denied")
    with pytest.raises(LaunchError, match="Name them with --node"):
        discover()
    assert obstacles("n1") == {"n1": ""}


@pytest.mark.parametrize(
    "option", [{"topology_key": "a"}, {"label": True}, {"include_cordoned": 1}]
)
def test_what_only_kubernetes_has_is_refused(option):
    with pytest.raises(UsageError, match="has no use with --on slurm"):
        discover(**option)


def test_a_run_asks_for_all_the_gpus_that_enough_nodes_have(slurm):
    slurm.node("n1", "n2")
    slurm.node("n3", gres="gpu:4")
    slurm.node("n4", gres="(null)")
    assert [request(nodes=nodes).gpus for nodes in (1, 2, 3)] == [8, 8, 4]
    assert request(ranks_per_node=2).gpus == 8


def test_named_nodes_choose_their_partition(slurm):
    slurm.node("cpu1")
    slurm.node("gpu1", partition="gpu")
    assert (request().partitions, request(node=["gpu1"]).partitions) == (["main"], ["gpu"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "0 can take it. Choose among those of --partition gpu, or add --device cpu"),
        ({"partition": "GPU"}, "no partition GPU. It has main, gpu"),
        ({"partition": "gpu", "nodes": 2}, "1 can take a job: gpu2 is down"),
        ({"partition": "gpu", "ranks_per_node": 9}, "the nodes have 8"),
        ({"partition": "gpu", "duration": "8h"}, "ends a job after 240 minutes"),
        ({"node": ["cpu1,gpu1"]}, "no partition has all the nodes"),
        ({"node": ["GPU1"]}, "is it gpu1"),
        ({"image": "a.io#mp"}, "needs pyxis"),
    ],
)
def test_a_run_that_would_wait_for_ever_is_not_submitted(slurm, options, said):
    slurm.node("cpu1", gres="(null)")
    slurm.node("gpu1", partition="gpu")
    slurm.node("gpu2", partition="gpu", state="down*")
    preflight.require(request(partition="gpu"))
    with pytest.raises(LaunchError, match=said):
        preflight.require(request(**options))


def test_a_node_that_slurm_no_longer_has_has_left_the_fleet(slurm):
    slurm.node("gpu-0")
    earlier = aggregate_streams(whole_run({"a::test_b": []}))
    found, _ = SlurmPool(load({"on": "slurm"}), "r").discover((), earlier)
    assert ([each.name for each in found.members], found.departed) == (["gpu-0"], ("gpu-1",))

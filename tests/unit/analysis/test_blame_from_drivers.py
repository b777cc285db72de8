"""The verdicts that follow from what drivers and NCCL say, in one run and over a fleet."""

from dataclasses import replace

import pytest

from meshproof.analysis import health
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.record_set import RecordSet
from meshproof.core.measurements import Finding, Measurements, Reading
from meshproof.core.records import (
    AbortReason,
    CaseEnded,
    DevicesUnusable,
    End,
    FleetNode,
    GroupFinished,
    NcclWarning,
    NodeSetup,
    NodeStarted,
    RankReady,
    RankStatus,
)
from meshproof.core.results import Node, NodeVerdict
from tests.streams import aggregate_streams, lines_of, on_ranks, whole_run

CASE, ECC = "fabric::test_collective", "health::test_before_load[ecc]"
OVER_NVLINK = {"message": "CUDA error: nvlink", "over_nvlink": True}


def changed(streams, kind, change):
    return {
        node: [change(node, each) if isinstance(each, kind) else each for each in records]
        for node, records in streams.items()
    }


def verdicts(results):
    return [node.verdict.value for node in results.nodes]


def broken(outcomes, nodes=3):
    named = {rank for each in outcomes for rank in each.ranks}
    waiting = on_ranks(set(range(2 * nodes)) - named, RankStatus.UNFINISHED, victim=True)
    return whole_run({CASE: [*outcomes, *waiting]}, nodes, cut=AbortReason.ABANDONED)


def test_an_nvlink_error_of_several_nodes_makes_them_suspect_and_fails_none():
    results = aggregate_streams(broken(on_ranks([0, 2], RankStatus.RAISED, **OVER_NVLINK)))
    assert (verdicts(results), results.cases[0].culprits) == (
        ["suspect", "suspect", "untested"],
        (),
    )


@pytest.mark.parametrize(
    ("domains", "expected"),
    [("aab", ["suspect", "suspect", "untested"]), ("abc", ["failed", "untested", "untested"])],
)
def test_one_nodes_nvlink_error_is_its_own_only_if_its_domain_is(domains, expected):
    streams = broken(on_ranks([0], RankStatus.CRASHED, **OVER_NVLINK))
    streams = changed(
        streams, RankReady, lambda n, r: replace(r, facts={"nvlink_domain": domains[n]})
    )
    assert verdicts(aggregate_streams(streams)) == expected


def test_a_gpu_that_dies_explains_the_nvlink_errors_of_its_peers():
    outcomes = [
        *on_ranks([0, 2], RankStatus.CRASHED, **OVER_NVLINK),
        *on_ranks([5], RankStatus.RAISED),
    ]
    results = aggregate_streams(broken(outcomes))
    assert (verdicts(results), results.cases[0].culprits) == (["untested"] * 2 + ["failed"], (5,))


@pytest.mark.parametrize(
    ("peer", "expected", "links"),
    [
        ("192.0.2.2", ["suspect", "untested", "suspect"], [("gpu-0", "gpu-2")]),
        ("198.51.100.9", ["suspect"] * 3, []),
    ],
)
def test_nccls_warning_names_both_ends_if_the_peer_is_known(peer, expected, links):
    cause, effect = NcclWarning("status=12 hca mlx5_3", peer, "mlx5_3"), NcclWarning("closed")
    outcomes = [
        *on_ranks([0], RankStatus.RAISED, victim=True, warning=effect),
        *on_ranks([1], RankStatus.CRASHED, victim=True, warning=cause),
    ]
    streams = changed(
        broken(outcomes), NodeSetup, lambda n, s: replace(s, facts={"address": f"192.0.2.{n}"})
    )
    results = aggregate_streams(streams)
    assert (verdicts(results), [each.nodes for each in results.suspects]) == (expected, links)
    assert results.cases[0].message.endswith("rank 1: NCCL warned: status=12 hca mlx5_3")


def sick_everywhere():
    def with_findings(node, part):
        readings = (Reading(r, findings=(Finding("ECC", True),)) for r in (2 * node, 2 * node + 1))
        return replace(part, measures=Measurements(tuple(readings)))

    streams = whole_run({ECC: on_ranks(range(4), RankStatus.FAILED, "ECC", own=True)})
    return changed(streams, CaseEnded, with_findings)


def dead_everywhere():
    return {
        n: [NodeStarted("0.1.0", f"gpu-{n}", 2, 1.7e9), DevicesUnusable("too old"), End("x")]
        for n in (0, 1)
    }


def fleet_verdicts(streams):
    record_set = RecordSet()
    for line in lines_of(streams):
        record_set.read(line)
    names = ("gpu-0", "gpu-1")
    group_run = GroupRun.of(
        GroupFinished("mp-test", 1, names, record_set.record_count()), record_set
    )
    evidence = FleetEvidence([FleetNode(name) for name in names], [group_run])
    return [fault and fault.verdict for fault in map(evidence.fault_of, names)], evidence.common


def test_sensors_fail_every_node_that_they_call_faulty_even_if_that_is_all():
    assert verdicts(aggregate_streams(sick_everywhere())) == ["failed"] * 2
    assert fleet_verdicts(sick_everywhere()) == ([NodeVerdict.FAILED] * 2, {})


def test_a_driver_that_starts_on_no_node_of_a_fleet_points_at_the_image():
    assert verdicts(aggregate_streams(dead_everywhere())) == ["failed"] * 2
    found, common = fleet_verdicts(dead_everywhere())
    assert found == [None, None]
    assert [symptom.name for symptom in common.values()] == [health.DRIVER_CASE]


def test_a_large_fleets_warnings_stay_few_and_the_rare_ones_come_first():
    def node(number):
        own = [f"GPU {number} is hot"] * (number < 20)
        return Node(f"n{number}", NodeVerdict.QUALIFIED, warnings=("ECC was not read", *own))

    first, *_, last = caveats = list(health.caveats([node(number) for number in range(500)]))
    assert (len(caveats), first) == (13, "n0: GPU 0 is hot")
    assert last.startswith("9 more warnings of n12, n13")

"""From what ranks measured and saw to the device, NIC, node or link at fault."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.analysis.blame_links import locate
from meshproof.analysis.metrics import odd_versions
from meshproof.core import stragglers
from meshproof.core.measurements import MATMUL, BadPaths, Curve, Defect, Measurements, Reading
from meshproof.core.records import CaseEnded, End, Outcome, RankStatus
from meshproof.core.results import Rank, Verdict
from tests.streams import aggregate_streams, opening

PAIRS, TRAINING = "fabric::test_pairs", "fsdp2_tp::test_parity"


def aggregated(cases, nodes, per_node, within=(), **said):
    """`cases` maps each id to what ranks saw: an Outcome, BadPaths or a Reading for each."""
    streams = {}
    for node in range(nodes):
        records = opening(node, nodes, cases, per_node)
        records[0] = type(records[0])(**vars(records[0]) | said)
        for case, seen in cases.items():
            outcomes, readings = [], []
            for rank in range(node * per_node, (node + 1) * per_node):
                own = seen.get(rank)
                if isinstance(own, BadPaths):
                    readings.append(Reading(rank, paths=(own,)))
                    own = Outcome((rank,), RankStatus.FAILED, "bad", position=1)
                elif isinstance(own, Reading):
                    readings.append(own)
                outcomes.append(
                    own if isinstance(own, Outcome) else Outcome((rank,), RankStatus.PASSED)
                )
            curve = Curve("all_gather", case not in within, (4,), (1.0,))
            measures = Measurements(tuple(readings), curve)
            records.append(CaseEnded(case, 1.0, tuple(outcomes), measures=measures))
        streams[node] = [*records, End(repeats=1)]
    return aggregate_streams(streams)


def both_ends(defect, pairs):
    peers = {}
    for one, other in pairs:
        peers.setdefault(one, []).append(other)
        peers.setdefault(other, []).append(one)
    return {rank: BadPaths(defect, tuple(each)) for rank, each in peers.items()}


def mismatch(ranks, message="off", **fields):
    return {
        rank: Outcome((rank,), RankStatus.FAILED, message, position=1, **fields) for rank in ranks
    }


def named(results):
    return [(s.kind.value, s.nodes, s.ranks) for s in results.suspects]


def verdicts(results):
    return "".join(node.verdict.value[0] for node in results.nodes)


def test_one_slow_nic_is_one_finding_and_not_127_links():
    rail = [(43, peer) for peer in range(3, 1024, 8) if peer != 43]
    results = aggregated({PAIRS: both_ends(Defect.SLOW, rail)}, 128, 8)
    assert named(results) == [("nic", ("gpu-5",), (43,))]
    assert results.cases[0].culprits == (43,)
    assert verdicts(results) == "u" * 5 + "f" + "u" * 122


def test_a_node_whose_every_rail_is_dead_is_one_finding():
    pairs = [(rail + 2, rail + 2 * node) for rail in (0, 1) for node in (0, 2, 3)]
    results = aggregated({PAIRS: both_ends(Defect.UNREACHABLE, pairs)}, 4, 2)
    assert named(results) == [("node", ("gpu-1",), (2, 3))]


def test_a_bad_link_makes_both_ends_suspect_and_explains_the_training_failure():
    cases = {PAIRS: {7: BadPaths(Defect.WRONG, (1,))}, TRAINING: mismatch([4, 5])}
    results = aggregated(cases, 4, 2)
    assert named(results) == [("link", ("gpu-0", "gpu-3"), (1, 7))]
    assert results.cases[0].culprits == (7,)
    assert verdicts(results) == "suus"


def test_when_every_pair_is_bad_no_part_is_condemned():
    pairs = itertools.combinations(range(4), 2)
    results = aggregated({PAIRS: both_ends(Defect.UNREACHABLE, pairs)}, 4, 1)
    assert (named(results), verdicts(results)) == ([], "ssss")


def test_relayed_data_never_names_a_link_or_fails_a_node():
    seen = {rank: BadPaths(Defect.WRONG, (2,), direct=False) for rank in (0, 1, 3)}
    results = aggregated({"fabric::gather": seen, TRAINING: mismatch([0, 1])}, 2, 2)
    assert named(results) == [("rank", ("gpu-1",), (2,))]
    assert verdicts(results) == "ss"


def test_a_collective_within_one_node_fails_that_node():
    cases = {"fabric::node": {2: BadPaths(Defect.WRONG, (), False)}, TRAINING: mismatch(range(6))}
    assert verdicts(aggregated(cases, 3, 2, within=["fabric::node"])) == "ufu"


def test_a_device_that_is_only_slow_explains_no_wrong_number():
    speeds = {r: Reading(r, {MATMUL: 10.0 if r == 1 else 700.0}, slow_below=0.75) for r in range(4)}
    results = aggregated({"device::speed": speeds, TRAINING: mismatch(range(4))}, 2, 2)
    assert (results.cases[0].culprits, results.cases[0].slow) == ((1,), True)
    assert results.cases[1].culprits == ()
    assert verdicts(results) == "fs"


def test_a_device_that_is_wrong_explains_wrong_numbers_whatever_its_message_says():
    wrong = mismatch([1], "wrong, and slower than its peers", own=True)
    results = aggregated({"device::m": wrong, TRAINING: mismatch(range(4))}, 2, 2)
    assert [(case.culprits, case.slow) for case in results.cases] == [((1,), False)] * 2
    assert verdicts(results) == "fu"


def test_devices_are_held_only_against_their_own_model():
    speeds = {
        rank: Reading(rank, {MATMUL: value}, slow_below=0.75, like=model)
        for rank, (model, value) in enumerate([("A", 290.0), ("A", 280.0), *[("H", 700.0)] * 4])
    }
    assert aggregated({"device::speed": speeds}, 3, 2).verdict is Verdict.PASS


def test_devices_that_all_fail_alike_are_not_condemned_but_each_in_its_own_way_is():
    assert verdicts(aggregated({"device::m": mismatch(range(2), own=True)}, 2, 1)) == "ss"
    own_ways = mismatch([0], "here", own=True) | mismatch([1], "there", own=True)
    assert verdicts(aggregated({"device::m": own_ways}, 2, 1)) == "ff"


@given(st.integers(3, 12), st.integers(1, 4), st.data())
def test_a_bad_nic_beside_a_bad_link_condemns_no_other_node(nodes, per_node, data):
    bad = data.draw(st.integers(0, nodes * per_node - 1))
    rail = [(bad, peer) for peer in range(bad % per_node, nodes * per_node, per_node)]
    one, other = data.draw(st.permutations(range(nodes)))[:2]
    locations = locate([*rail, (one * per_node, other * per_node)], nodes, per_node, ())
    if nodes > 4:
        assert [location.ranks for location in locations if len(location.nodes) == 1] == [(bad,)]
    else:  # two bad pairs of three are as much as a bad NIC shows
        assert locations is None or any(bad in location.ranks for location in locations)


@given(st.lists(st.floats(0.8, 1.0), min_size=1, max_size=40), st.floats(1, 1e3))
def test_a_fifth_of_the_speed_is_slow_and_ordinary_scatter_is_not(healthy, scale):
    values = [scale * value for value in (*healthy, 0.2)]
    for share in (stragglers.ON_CPU, stragglers.OF_DEVICES):
        assert values[-1] < stragglers.slow_limit(values, share) < min(values[:-1])


def test_a_node_with_another_driver_is_reported():
    ranks = [Rank(n, f"n{n}", "cuda:0", facts={"driver": v}) for n, v in enumerate("aaba")]
    assert list(odd_versions(ranks)) == ["driver is b on n2, but a on the rest"]


@pytest.mark.parametrize(
    ("expectation", "status", "culprits"),
    [
        ("matmul_throughput>=600", "failed", (1,)),
        ("matmul_throughput>=500", "passed", ()),
        ("matmul_throughput>=800", "failed", ()),
        ("devices=2", "passed", ()),
        ("devices=8", "failed", ()),
        ("bus_bandwidth>=1", "not_run", ()),
        ("driver=580", "not_run", ()),
    ],
)
def test_an_expectation_is_a_case_and_one_that_nothing_measured_is_no_pass(
    expectation, status, culprits
):
    speeds = {rank: Reading(rank, {MATMUL: 550.0 if rank == 1 else 700.0}) for rank in range(4)}
    results = aggregated({"device::speed": speeds}, 2, 2, expect=(expectation,))
    case = results.cases[-1]
    assert (case.id, case.status.value, case.culprits) == (
        f"expect::{expectation}",
        status,
        culprits,
    )
    assert (results.verdict is Verdict.PASS) == (status == "passed")


def test_an_expectation_that_holds_is_no_pass_while_every_check_is_skipped():
    skipped = {rank: Outcome((rank,), RankStatus.SKIPPED, "no mesh") for rank in range(2)}
    assert (
        aggregated({TRAINING: skipped}, 2, 1, expect=("devices>=1",)).verdict is Verdict.INCOMPLETE
    )

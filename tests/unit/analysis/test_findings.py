"""Each kind of failure gives one finding, and only evidence of its own gets a part pulled."""

import random
from dataclasses import replace

import pytest

from benchmarks import simulation
from benchmarks.simulation import Fault, Fleet, members
from meshproof.analysis.findings import Level, findings_of, problems
from meshproof.core import measurements
from meshproof.core.drift import Drift
from meshproof.core.measurements import MATMUL, BadPaths, Defect, Measurements, Reading, Recurrence
from meshproof.core.records import (
    AbortReason,
    Audit,
    AuditResult,
    CaseEnded,
    Deferral,
    Location,
    Phase,
    RankStatus,
)
from meshproof.core.results import NodeVerdict, Verdict
from meshproof.core.votes import Ballot, Standing
from meshproof.store import loading
from tests.stored.observe import RELEASE
from tests.streams import aggregate_streams, on_ranks, whole_run
from tests.synthetic import as_fleet, healthy

FAILED, EVERY_RANK = RankStatus.FAILED, range(4)
MATRIX, TRAINING = "device::test_matmul[float32]", "fsdp2_tp::test_mlp[dp2]"
ATTENTION = Location(1, Phase.BACKWARD, operation="aten._scaled_dot_product_attention_backward")
MISMATCH = {TRAINING: on_ranks(EVERY_RANK, FAILED, "error 0.3", position=1)}


def said(results):
    return [str(finding) for finding in findings_of(results)]


def run(cases, of_ranks=lambda ranks: {}, **fields):
    """`of_ranks` gives further fields of each node's records."""
    streams = whole_run(cases, **fields)
    for node, records in streams.items():
        more = of_ranks((2 * node, 2 * node + 1))
        streams[node] = [replace(r, **more) if isinstance(r, CaseEnded) else r for r in records]
    return aggregate_streams(streams)


def with_readings(*readings):
    return lambda ranks: {"measures": Measurements(tuple(r for r in readings if r.rank in ranks))}


def wrong(ranks, again=4, message="bits", **fields):
    return on_ranks(ranks, FAILED, message, own=True, recurrence=Recurrence(again, 4), **fields)


def test_a_corrupting_device_is_one_finding_with_all_that_it_failed_or_spread_to():
    cases = {MATRIX: wrong([3]), "device::test_vote": wrong([3], 2, location=ATTENTION), **MISMATCH}
    (finding,) = findings_of(run(cases))
    assert str(finding) == (
        "gpu-1, GPU 1: wrong arithmetic in attention's backward pass, 2 of 4 times. "
        "Replace the GPU."
    )
    assert (finding.ranks, finding.cases) == ((3,), ("device::test_vote", MATRIX))


def test_two_culprits_of_one_case_each_have_their_own_account():
    results = run({MATRIX: [*wrong([0], 1), *wrong([3], location=ATTENTION)]})
    assert [(f.part, f.what) for f in findings_of(results)] == [
        ("gpu-1, GPU 1", "wrong arithmetic in attention's backward pass, 4 of 4 times"),
        ("gpu-0, GPU 0", "wrong arithmetic in a matrix product, 1 of 4 times"),
    ]


def test_a_device_is_not_replaced_unless_another_got_it_right():
    (finding,) = findings_of(aggregate_streams(whole_run({MATRIX: wrong([0])}, 1, 1)))
    assert finding.step.startswith("No other device got it right")
    (finding,) = findings_of(run({MATRIX: wrong(EVERY_RANK)}))
    assert (finding.level, finding.step[:13]) == (Level.NO_PART, "Pull nothing.")


@pytest.mark.parametrize(
    ("rule", "reported", "told"),
    [
        ("row_remap", {"permanent": True}, "gpu-1, GPU 0: bad. Replace the GPU."),
        ("row_remap", {}, "gpu-1, GPU 0: bad. Reset the GPU, and replace it if the fault comes"),
        ("throttling", {}, "gpu-1, GPU 0: bad. Check gpu-1's cooling"),
        ("rdma_ports", {"of_nic": True, "part": ""}, "gpu-1: bad. Check that port's cable"),
    ],
)
def test_a_health_rule_has_its_own_next_step(rule, reported, told):
    reading = Reading(
        2, findings=(measurements.Finding("bad", True, **{"part": "GPU 0"} | reported),)
    )
    cases = {f"health::{check}[{rule}]": on_ranks([2], FAILED, own=True) for check in "ab"}
    (text,) = said(run(cases, with_readings(reading)))
    assert text.startswith(told)


def test_a_slow_device_is_named_with_its_speed():
    readings = (Reading(r, {MATMUL: 300 if r == 1 else 700}, slow_below=0.75) for r in EVERY_RANK)
    (text,) = said(run({"device::test_speed": []}, with_readings(*readings)))
    assert text.startswith("gpu-0, GPU 1: slower than its peers: matmul throughput of 300 TFLOP/s")


def test_a_tied_vote_asks_for_a_third_node():
    readings = (Reading(r, ballot=Ballot("k", str(r // 2), Standing.UNDECIDED)) for r in EVERY_RANK)
    (finding,) = findings_of(
        run({"device::test_vote": wrong(EVERY_RANK)}, with_readings(*readings))
    )
    assert (finding.level, finding.part) == (Level.SUSPECT, "gpu-0, gpu-1")
    assert "one more like node" in finding.step


def test_a_crash_and_a_hang_name_the_device_but_do_not_replace_it():
    waiting = on_ranks([0, 1, 3], RankStatus.UNFINISHED, victim=True)
    crash = run({TRAINING: [*on_ranks([2], RankStatus.CRASHED, "was killed"), *waiting]})
    hang = run(
        {TRAINING: [*on_ranks([2], RankStatus.UNFINISHED), *waiting]}, cut=AbortReason.OVERDUE
    )
    for results, what in ((crash, "broke off"), (hang, "hung in")):
        (finding,) = findings_of(results)
        assert str(finding).startswith(f"gpu-1, GPU 0: {what} {TRAINING}")
        assert "kernel log" in finding.step


@pytest.mark.parametrize(
    ("result", "of_own_check", "part", "step"),
    [
        (AuditResult.WRONG_OPERATION, False, "gpu-1, GPU 1", "Replace the GPU."),
        (AuditResult.WRONG_ON_PEER_TOO, True, "The software", "Pull nothing."),
        (AuditResult.RIGHT, True, "Your parallel plan", "Pull nothing."),
        (AuditResult.RIGHT, False, "The software", "Pull nothing."),
        (AuditResult.CHANGED_IN_COLLECTIVE, False, "No part stands out", "Pull nothing yet."),
    ],
)
def test_the_audit_decides_whose_a_mismatch_is(result, of_own_check, part, step):
    def audits(ranks):
        found = ((rank, result if rank == 3 else AuditResult.RIGHT) for rank in ranks)
        return {"audits": tuple(Audit(*f, "", ATTENTION, 9, (), True, of_own_check) for f in found)}

    (finding,) = findings_of(run(MISMATCH, audits))
    assert (finding.part, finding.step[: len(step)]) == (part, step)


def test_a_rank_that_only_saw_a_mismatch_first_is_a_suspect():
    (finding,) = findings_of(run({TRAINING: on_ranks([1], FAILED, position=1)}))
    assert (finding.level, finding.part) == (Level.SUSPECT, "gpu-0, GPU 1")
    assert finding.step.startswith("Pull nothing yet. Run meshproof qualify")


def test_a_bad_device_does_not_hide_an_error_that_all_ranks_raise():
    results = run({MATRIX: wrong([3]), TRAINING: on_ranks(EVERY_RANK, RankStatus.RAISED, "Oops")})
    assert [finding.level for finding in findings_of(results)] == [Level.FAULT, Level.NO_PART]


@pytest.mark.parametrize(
    ("stored", "told"),
    [
        (
            "device-fault",
            "node1, CPU process 1: wrong arithmetic in a matrix product, 4 of 4 times",
        ),
        (
            "fleet-failed",
            "node1, CPU process 0: wrong arithmetic in a matrix product, 4 of 4 times",
        ),
        ("regression", "node1, CPU process 0: wrong arithmetic"),
        ("node-killed", "node1: it was killed by SIGKILL. Take node1 out of service"),
        ("link-cut", "The link between node0 and node1: no data gets through. Pull neither"),
        ("run", "The setup: --expect devices=8 is not met: devices is 2."),
        ("fleet-withheld", "node3: not tested."),
        ("start-failed", "The run: incomplete"),
    ],
)
@pytest.mark.parametrize("source", ["results.json", "logs"])
def test_the_first_releases_files_give_their_finding(stored, told, source):
    (text,) = said(loading.read([str(RELEASE / stored / source)]))
    assert text.startswith(told)


@pytest.mark.parametrize(
    ("kind", "level", "part"),
    [
        ("wrong", Level.FAULT, "n2, GPU 0"),
        ("crash", Level.FAULT, "n2"),
        ("nic", Level.FAULT, "n2, the NIC that GPU 0 uses"),
        ("subtle", Level.FAULT, "n2"),
        ("subtle nic", Level.SUSPECT, "n2"),
        (simulation.SLOW_NETWORK, Level.SUSPECT, "n2, its network"),
        ("unstarted", Level.UNTESTED, "n2"),
    ],
)
def test_a_fleet_names_the_part_once_and_never_by_a_rank(kind, level, part):
    results = Fleet(members(8), {"n2": Fault(kind)}).qualify()
    assert [(finding.level, finding.part) for finding in findings_of(results)] == [(level, part)]
    whys = (each.why for each in (*results.suspects, *results.nodes))
    messages = (case.message for case in results.cases if case.status.is_failure)
    assert "rank" not in " ".join([*said(results), *whys, *messages])


def test_what_all_of_a_fleet_fails_is_the_softwares():
    results = Fleet(members(4), {f"n{n}": Fault("subtle") for n in range(4)}).qualify()
    assert [finding.part for finding in findings_of(results)] == ["The software"]


def test_a_finding_outlives_a_run_that_does_not_clear_it():
    first = Fleet(members(4), {"n2": Fault("wrong")}, day=3).qualify()
    (text,) = said(Fleet(members(4), cases=(simulation.PAIRS,), day=4).qualify(first))
    assert text.startswith("n2, GPU 0: ")
    assert "found on 1970-01-04, and not cleared since" in text


def test_a_moved_device_is_named_where_it_is_and_its_successor_is_not():
    first = Fleet(members(4), {"n2": Fault("wrong")}, day=3, serials={"n2": "11"}).qualify()
    moved = Fleet(members(4), cases=(simulation.PAIRS,), day=4, serials={"n2": "22", "n0": "11"})
    assert [(f.part, f.step[:12]) for f in findings_of(moved.qualify(first))] == [
        ("n0, GPU 0 (serial 11)", "Replace the "),
        ("n2", "Keep n2 out "),
    ]


def test_where_all_of_a_nodes_devices_are_wrong_none_is_replaced():
    (finding,) = findings_of(aggregate_streams(whole_run({MATRIX: wrong(range(8))}, 2, 8)))
    assert finding.part == "gpu-0, every GPU"
    assert finding.step.startswith("Take gpu-0 out of service, and check its driver")


@pytest.mark.parametrize(
    ("checks", "step"), [("a/mine.py", "If that check"), ("a", "If that check"), ("b.py", "Take")]
)
def test_an_error_in_a_users_own_check_may_be_its_bug(checks, step):
    results = run({"mine::test_it": on_ranks([0], RankStatus.RAISED, "KeyError")})
    (finding,) = findings_of(replace(results, command=("meshproof", f"--checks={checks}")))
    assert finding.step.startswith(step)


def test_a_links_evidence_names_the_devices_at_its_ends():
    paths = (Reading(a, paths=(BadPaths(Defect.WRONG, (b,)),)) for a, b in ((1, 3), (3, 1)))
    results = run({simulation.PAIRS: on_ranks([1, 3], FAILED)}, with_readings(*paths))
    (finding,) = findings_of(results)
    assert finding.evidence.endswith("between gpu-0, GPU 1 and gpu-1, GPU 1")


@pytest.mark.parametrize("seed", range(30))
def test_the_findings_of_any_fleet_agree_with_its_verdicts(seed):
    results = simulation.draw(
        random.Random(seed).randint(2, 24), seed, hostile=True
    ).fleet.qualify()
    found = findings_of(results)
    pulled = {name for each in found if each.level is Level.FAULT for name in each.nodes}
    named = {name for each in found if each.level.is_failure for name in each.nodes}
    assert pulled == {node.name for node in results.nodes if node.verdict is NodeVerdict.FAILED}
    assert named >= {node.name for node in results.nodes if node.verdict is NodeVerdict.SUSPECT}
    assert bool(found) == (results.verdict is not Verdict.PASS)
    assert len(set(map(str, found))) == len(found)


def test_a_drift_warns_once_and_a_busy_node_is_no_finding():
    results = as_fleet(healthy(2))
    busy = replace(results.nodes[1], verdict=NodeVerdict.UNTESTED, deferred=Deferral.BUSY)
    drift = Drift("gpu-000", 1, "GPU 1 (serial 7)", "7", MATMUL, 0.07, 700, 650, "2026-11-01T02:00")
    drifts = (drift, replace(drift, metric=measurements.MEMORY, loss=0.05))
    (finding,) = findings_of(replace(results, nodes=(results.nodes[0], busy), drifts=drifts))
    assert finding.level is Level.WARNING
    assert str(finding).startswith(
        "gpu-000, GPU 1 (serial 7): has lost 7% of its matmul throughput since 2026-11-01. Check"
    )


@pytest.mark.parametrize(
    ("operation", "phase", "words"),
    [
        ("aten.addmm", Phase.FORWARD, "a matrix product of the forward pass"),
        ("aten.silu_backward", Phase.BACKWARD, "an activation's backward pass"),
        ("aten.mul_", Phase.UPDATE, "a multiplication of the optimizer's step"),
        ("aten.erfinv", None, "aten.erfinv"),
    ],
)
def test_an_operation_is_put_in_plain_words(operation, phase, words):
    assert problems.operation(Location(phase=phase, operation=operation)) == words


def test_a_partner_that_qualifies_later_is_no_culprit():
    results = Fleet(members(9), {"n2": Fault("nic")}).qualify()
    culprits = {rank for case in results.cases for rank in case.culprits}
    assert {rank.node for rank in results.ranks if rank.rank in culprits} == {"n2"}

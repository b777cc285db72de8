"""Made-up results of a fleet of accelerators, for tests of the reports and of `compare`."""

import random
from dataclasses import replace

from meshproof.core import measurements
from meshproof.core.measurements import Curve, Recurrence
from meshproof.core.observations import FailureMode, Observation
from meshproof.core.records import Location, Phase
from meshproof.core.results import (
    Case,
    CaseKind,
    Node,
    NodeVerdict,
    Rank,
    Results,
    Status,
    Suspect,
    SuspectKind,
    Sweep,
    Verdict,
)

TYPICAL_METRICS = {
    measurements.HOST: 55.0,
    measurements.MATMUL: 680,
    measurements.MEMORY: 2900,
    measurements.PEER: 370,
    measurements.PAIR: 48,
    measurements.NODE_BUS: 470,
    measurements.BUS: 360,
    measurements.RDMA_RATE: 3200,
    measurements.FORWARD: 560,
    measurements.BACKWARD: 530,
    measurements.TOKENS: 36_000,
    measurements.TRAINING: 410,
    measurements.MATMUL_SHARE: 60,
    measurements.STEP_SPREAD: 1.5,
    measurements.SCALING: 94,
}
FACTS = {"device_name": "Example 80GB", "torch": "2.13.0", "backend": "nccl", "driver": "580.65"}
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")
SIZES = tuple(4**power for power in range(3, 16))


def healthy(nodes=4, per_node=8, prefix="gpu", noise=0):
    """With 100 cases. `noise` seeds a scatter of 3% in speeds, and of a factor of 3 in errors."""
    draw = random.Random(noise)

    def about(value):
        return round(value * draw.uniform(0.97, 1.03), 4)

    names = [f"{prefix}-{number:03}" for number in range(nodes)]
    ranks = tuple(
        Rank(
            rank,
            names[rank // per_node],
            f"cuda:{rank % per_node}",
            facts=FACTS | {"device_uuid": f"GPU-{draw.getrandbits(144):036x}"},
            figures={name: about(value) for name, value in TYPICAL_METRICS.items()},
        )
        for rank in range(nodes * per_node)
    )
    cases = tuple(
        Case(f"family{n // 20}::test_parity[dim{n}]", Status.PASSED, 0.5, error=error, bound=5e-5)
        for n in range(100)
        for error in [3e-7 * draw.uniform(1, 3)]
    )
    curves = tuple(
        Curve(name, across, SIZES, tuple(about(peak * s / (s + 2**23)) for s in SIZES))
        for across in {False, nodes > 1}
        for name, peak in zip(COLLECTIVES, range(470 - 110 * across, 0, -45), strict=False)
    )
    rows = tuple(tuple(about(48) * (a != b) for b in range(nodes)) for a in range(nodes))
    return Results(
        1,
        f"mp-{prefix}",
        Verdict.PASS,
        "100 of 100 cases passed",
        ranks,
        cases,
        nodes=tuple(Node(name, NodeVerdict.QUALIFIED) for name in names),
        started="2026-12-25T08:00:00+00:00",
        profile="standard",
        seed=0,
        seconds_tested=200,
        curves=curves,
        sweeps=(Sweep(tuple(names), rows),) if nodes > 1 else (),
        command=("meshproof", "run", "--on=k8s", *(f"--node={name}" for name in names)),
    )


def with_case(results, number, **changes):
    cases = list(results.cases)
    cases[number] = replace(cases[number], **changes)
    red = any(case.status.is_failure for case in cases)
    return replace(results, cases=tuple(cases), verdict=Verdict.FAIL if red else results.verdict)


def faulty(results):
    """Rank 3 miscomputes, and the link between the last two nodes is slow."""
    names = [node.name for node in results.nodes]
    message = "rank 3: step 1, gradient of up.weight: error 3.1e-02, limit 5.0e-05"
    failed = {"status": Status.FAILED, "message": message, "culprits": (3,), "error": 0.031}
    results = with_case(results, 7, **failed, detail="rank 3\n  1 of 4096 values is wrong")
    results = with_case(results, 9, status=Status.SKIPPED, message="needs a compiler", error=None)
    at = Location(1, Phase.BACKWARD, operation="aten._scaled_dot_product_flash_attention_backward")
    seen = Observation(FailureMode.WRONG_RESULT, (results.cases[7].id,), message)
    seen = replace(seen, location=at, recurrence=Recurrence(4, 4))
    suspects = [Suspect(SuspectKind.RANK, (names[0],), (3,), message, (seen,))]
    nodes = [Node(names[0], NodeVerdict.FAILED, why=message), *results.nodes[1:]]
    if len(names) > 2:
        why = "4.1 GB/s, where like links have 48"
        slow = (Observation(FailureMode.SLOW_DATA),)
        suspects.append(Suspect(SuspectKind.LINK, tuple(names[-2:]), (), why, slow))
        nodes[-2:] = (Node(name, NodeVerdict.SUSPECT, why=why) for name in names[-2:])
        rows = [list(row) for row in results.sweeps[0].bandwidths]
        rows[-1][-2] = rows[-2][-1] = 4.1
        results = replace(results, sweeps=(Sweep(tuple(names), tuple(map(tuple, rows))),))
    reason = f"1 of 100 cases failed; {results.cases[7].id}: {message}"
    return replace(results, reason=reason, suspects=tuple(suspects), nodes=tuple(nodes))


def as_fleet(results):
    statuses = {NodeVerdict.QUALIFIED: Status.PASSED, NodeVerdict.UNTESTED: Status.NOT_RUN}
    per_node = (
        Case(
            f"nodes::{node.name}",
            statuses.get(node.verdict, Status.FAILED),
            message=node.why,
            kind=CaseKind.NODE,
        )
        for node in results.nodes
    )
    return replace(results, of_fleet=True, rounds=3, cases=(*results.cases, *per_node))

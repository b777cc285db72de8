"""A fault that every rank has names no rank."""

from meshproof.core.records import (
    Audit,
    AuditResult,
    ErrorStats,
    Location,
    Outcome,
    Phase,
    RankStatus,
)
from meshproof.core.results import Cause
from tests.streams import aggregate_streams, whole_run


def test_a_pipeline_whose_stages_are_all_wrong_has_no_culprit():
    at = Location(1, Phase.BACKWARD)
    stages = [
        Outcome((rank,), RankStatus.FAILED, "error 3.0", position=rank // 2, location=at)
        for rank in range(4)
    ]
    audits = tuple(Audit(n, AuditResult.RIGHT, operations=9, failed_again=True) for n in range(4))
    results = aggregate_streams(
        whole_run({"hybrid::test_a": stages}, 1, 4, audits=audits, tally=ErrorStats(8, 8))
    )
    (case,) = results.cases
    assert (results.exit_code, case.cause) == (1, Cause.SOFTWARE)
    assert (case.culprits, results.suspects) == ((), ())

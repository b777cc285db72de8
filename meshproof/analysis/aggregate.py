"""Turns one run's records into its results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from meshproof.analysis import expectation_cases, health, metrics, votes, waivers
from meshproof.analysis.blame_from_drivers import Reported
from meshproof.analysis.cases import failure_count, judge_repeats
from meshproof.analysis.incidents import Incident, incidents
from meshproof.analysis.incomplete import problems
from meshproof.analysis.last_records import with_last_records
from meshproof.analysis.node_coverage import with_coverage
from meshproof.analysis.record_set import RecordSet
from meshproof.analysis.selftest import as_selftest
from meshproof.analysis.suspects import Diagnosis
from meshproof.core import times
from meshproof.core.grouping import grouped
from meshproof.core.measurements import SHARED_DEVICE
from meshproof.core.records import (
    RUNNER,
    AbortReason,
    CaseBegun,
    CaseEnded,
    End,
    NodePlaced,
    NodeSetup,
    NodeStarted,
    Plan,
    RankReady,
    RunStarted,
    Scope,
    StoredDigests,
)
from meshproof.core.results import SCHEMA, Case, CaseKind, Node, Rank, Results, Status, Verdict
from meshproof.core.text import counted, one_line, some_of
from meshproof.core.votes import Tally


def aggregate(record_set: RecordSet, tally: Tally | None = None) -> Results:
    """`tally` is that of a wider vote, such as a fleet's, in which this run's digests count."""
    tally = tally or _with_stored_digests(record_set)
    names, ranks_per_node = record_set.node_names(), record_set.ranks_per_node()
    runner_end = record_set.first(End, RUNNER)
    found = incidents(record_set)
    if runner_end and runner_end.told_to_stop:
        found = [incident for incident in found if not incident.removed]
    run_problems = problems(record_set, found)
    parts = grouped((part.case, part) for _, part in record_set.every(CaseEnded))
    ranks = metrics.with_readings(_ranks(record_set, names, tally), record_set)
    cases = health.with_unusable(
        _cases(record_set, parts, found, run_problems[0] if run_problems else "", tally), record_set
    )
    cases += expectation_cases.of_run(record_set, ranks)
    launched = record_set.first(RunStarted, RUNNER)
    granted, today = (launched.waivers, times.day(launched.started)) if launched else ((), "")
    cases = [waivers.waive(case, granted, today) for case in cases]
    diagnosis = Diagnosis(cases, parts, found, names, ranks_per_node, Reported(record_set, ranks))
    judged_alone, cases = tuple(cases), diagnosis.cases
    verdict, reason = _verdict(cases, run_problems)
    verdicts = [diagnosis.node_verdict(node, verdict, reason) for node in range(len(names))]
    facts = {node: setup.facts for node, setup in record_set.every(NodeSetup)}
    warnings = health.warnings(parts, ranks_per_node, granted, today)
    named = record_set.known_names()
    nodes = tuple(
        Node(
            names[node],
            own,
            facts.get(node, {}),
            why,
            warnings=warnings.get(node, ()),
            unnamed=node not in named,
        )
        for node, (own, why) in enumerate(verdicts)
    )
    ends = [end for writer, end in record_set.every(End) if writer != RUNNER]
    of_setup = tuple(setup_caveats(record_set, tally))
    of_waivers = tuple(waivers.caveats(cases, granted, today))
    results = Results(
        schema=SCHEMA,
        run=record_set.run,
        verdict=verdict,
        reason=reason,
        ranks=tuple(ranks),
        cases=tuple(cases),
        suspects=tuple(diagnosis.suspects),
        nodes=nodes,
        curves=tuple(metrics.curves(record_set)),
        steps=metrics.steps(record_set),
        sweeps=tuple(metrics.sweeps(record_set, names)),
        problems=tuple(run_problems),
        caveats=(*of_setup, *hardware_caveats(ranks, nodes), *of_waivers),
        waivers=granted,
        signal=runner_end.signal if runner_end else 0,
        repeats=min((end.repeats for end in ends), default=0),
        seconds_tested=min((end.seconds for end in ends), default=0.0),
    )
    results = _with_origin(results, record_set)
    if results.selftest:
        # A device that one fault made bad explains nothing under the next.
        return as_selftest(replace(results, cases=judged_alone))
    results = with_coverage(results, launched.coverage if launched else None, of_setup)
    return with_last_records(results, record_set)


def _with_stored_digests(record_set: RecordSet) -> Tally:
    stored = record_set.first(StoredDigests, RUNNER)
    return votes.tally(votes.cast_in(record_set), stored.voters) if stored else {}


def _parts(record_set: RecordSet) -> Iterator[CaseEnded]:
    return (part for _, part in record_set.every(CaseEnded))


def _cases(
    record_set: RecordSet,
    parts: dict[str, list[CaseEnded]],
    found: Sequence[Incident],
    first_problem: str,
    tally: Tally,
) -> list[Case]:
    plans = [plan for _, plan in record_set.every(Plan)]
    planned = [case for plan in plans for case in plan.cases]
    scopes = dict(pair for plan in plans for pair in zip(plan.cases, plan.scopes, strict=False))
    world_size = record_set.node_count() * record_set.ranks_per_node()
    cases = {
        case_id: replace(
            judge_repeats(case_id, parts.get(case_id, ()), world_size, tally),
            scope=scopes.get(case_id, Scope.TRAINING),
        )
        for case_id in dict.fromkeys([*planned, *parts])
    }
    for incident in reversed(found):
        if incident.kind and (interrupted := _interrupted_case(record_set, incident)) in cases:
            case = cases[interrupted]
            if not case.culprits and case.status is not Status.FAILED:
                cases[interrupted] = replace(
                    case, status=Status.ERROR, message=one_line(incident.why)
                )
    return [
        replace(case, message=first_problem or case.message or "no result")
        if case.status is Status.NOT_RUN
        else case
        for case in cases.values()
    ]


def _interrupted_case(record_set: RecordSet, incident: Incident) -> str:
    """The case that was under way when a node or a link failed."""
    for node in range(record_set.node_count()):
        ended = record_set.of(CaseEnded, node)
        if ended and ended[-1].cut is AbortReason.LOST:
            return ended[-1].case
    for node in incident.nodes:
        begun, ended = record_set.of(CaseBegun, node), record_set.of(CaseEnded, node)
        if begun and not any(part.case == begun[-1].case for part in ended):
            return begun[-1].case
    # A cut that spares node 0 is found only by the probes after a case has hung or raised.
    last = record_set.of(CaseEnded, 0)[-1:]
    return next((part.case for part in last if any(o.victim for o in part.outcomes)), "")


def _verdict(cases: Sequence[Case], run_problems: Sequence[str]) -> tuple[Verdict, str]:
    counts = Counter(case.status for case in cases)
    total = counted(len(cases), "case")
    if failed := [case for case in cases if case.status.is_failure]:
        where = f" [on {some_of(failed[0].faulty_nodes)}]" * bool(failed[0].faulty_nodes)
        first = f"{'first, ' if len(failed) > 1 else ''}{failed[0].id}: {failed[0].message}{where}"
        return Verdict.FAIL, one_line(f"{failure_count(cases)}; {first}")
    if run_problems:
        return Verdict.INCOMPLETE, run_problems[0]
    if counts[Status.NOT_RUN]:
        unrun = next(case.message for case in cases if case.status is Status.NOT_RUN)
        return Verdict.INCOMPLETE, f"{counts[Status.NOT_RUN]} of {total} gave no result: {unrun}"
    others = "".join(
        f", {counts[status]} {status.value}"
        for status in (Status.SKIPPED, Status.KNOWN)
        if counts[status]
    )
    if not any(case.status is Status.PASSED and case.kind is CaseKind.CHECK for case in cases):
        why = f": {cases[0].message}" if cases else ""
        return Verdict.INCOMPLETE, f"no case passed{others}{why}"
    return Verdict.PASS, f"{counts[Status.PASSED]} of {total} passed{others}"


def _ranks(record_set: RecordSet, names: Sequence[str], tally: Tally) -> list[Rank]:
    voted = votes.digests_by_rank(_parts(record_set), tally)
    digests = {p.node: p.image_digest for p in record_set.of(NodePlaced, RUNNER) if p.image_digest}
    ranks = {
        ready.rank: Rank(
            *(ready.rank, names[node], ready.device, digests.get(node, ""), ready.facts),
            accelerators=ready.accelerators,
            digests=voted.get(ready.rank, {}),
        )
        for node, ready in record_set.every(RankReady)
        if 0 <= node < len(names)
    }
    return [ranks[rank] for rank in sorted(ranks)]


def hardware_caveats(ranks: Sequence[Rank], nodes: Sequence[Node]) -> Iterator[str]:
    """These follow from the ranks and nodes, so they are never carried from run to run."""
    yield from metrics.unused_devices(ranks)
    yield from health.caveats(nodes)
    yield from metrics.odd_versions(ranks)


def setup_caveats(record_set: RecordSet, tally: Tally | None = None) -> Iterator[str]:
    yield from dict.fromkeys(
        one_line(w) for _, each in record_set.every(NodeSetup) for w in each.warnings
    )
    measured = (part.measures for part in _parts(record_set) if part.measures)
    yield from dict.fromkeys(one_line(caveat) for each in measured for caveat in each.caveats)
    yield from votes.caveats(_parts(record_set), tally or {})
    setup, ready = record_set.any(NodeSetup), record_set.any(RankReady)
    if not setup or not ready:
        return
    if setup.device == "cpu":
        yield "no accelerator was tested"
    if SHARED_DEVICE in ready.facts:
        yield "the ranks shared one accelerator, so no link and no speed was tested"
    if record_set.node_count() * setup.ranks_per_node == 1:
        yield "one rank ran alone, so no communication was tested"


def _with_origin(results: Results, record_set: RecordSet) -> Results:
    """Add when, how and with what the run was made."""
    started, launched = record_set.any(NodeStarted), record_set.first(RunStarted, RUNNER)
    if started:
        results = replace(
            results,
            started=times.stamp(started.started),
            image=started.image,
            profile=started.profile,
            seed=started.seed,
            selftest=any(each.selftest for _, each in record_set.every(NodeStarted)),
            versions={"suite": started.suite},
        )
    if launched:
        results = replace(
            results,
            started=times.stamp(launched.started),
            launcher=launched.launcher,
            command=launched.command,
            versions={**results.versions, "runner": launched.runner},
        )
    return results

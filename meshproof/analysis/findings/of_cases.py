"""Findings for the failed cases that no part explains. Cases of one cause share one."""

from collections import defaultdict
from collections.abc import Sequence

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import problems, steps
from meshproof.analysis.findings.finding import Finding, Level
from meshproof.core.observations import FailureMode
from meshproof.core.records import Scope
from meshproof.core.results import Case, CaseKind, Cause, Results, Status
from meshproof.core.text import counted, one_line

_SPREAD_WRONG_VALUES = (
    *(FailureMode.WRONG_RESULT, FailureMode.WRONG_DATA, FailureMode.TIED_VOTE),
    *(FailureMode.FAILED_CHECK, FailureMode.SAW_IT_FIRST),
)
_BREAK_ANY_CASE = (FailureMode.LOST, FailureMode.UNREACHABLE, FailureMode.WRONG_DATA)
_NO_PART = "No part stands out"
_LONGEST_MESSAGE = 300


def findings(results: Results, found: Sequence[Finding]) -> list[Finding]:
    named = {case for finding in found for case in finding.cases}
    modes = {finding.seen.mode for finding in found if finding.seen}
    failed = [case for case in results.check_cases if case.status.is_failure]
    alike: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for case in failed:
        if case.kind is CaseKind.BASELINE:
            is_news = len(failed) == 1  # a case that newly fails is a regression too
        elif case.cause is Cause.SOFTWARE:
            is_news = True
        else:
            explained = case.id in named or results.of_fleet or _follows_from(case, modes)
            is_news = not (found and explained)
        if is_news:
            alike[_part_and_step(case, results.of_fleet)].append(case)
    names = DeviceNames(results.ranks) if alike else DeviceNames(())
    return [_finding(part, step, cases, names) for (part, step), cases in alike.items()]


def _follows_from(case: Case, modes: set[FailureMode]) -> bool:
    if case.kind is not CaseKind.CHECK:
        return False
    spread = case.relayed and not modes.isdisjoint(_SPREAD_WRONG_VALUES)
    return bool(case.culprits) or spread or not modes.isdisjoint(_BREAK_ANY_CASE)


def _part_and_step(case: Case, of_fleet: bool) -> tuple[str, str]:
    if case.kind is CaseKind.BASELINE:
        return "Against the baseline", "Undo the change since then, or make this run the baseline."
    if case.kind is CaseKind.EXPECTATION:
        return "The setup", "Mend the nodes' setup, or change --expect."
    if case.in_plan:
        return "Your parallel plan", "Pull nothing. Mend the plan, beginning at that place."
    if case.cause is Cause.SOFTWARE:
        return "The software", "Pull nothing. Undo the last change of image, driver or settings."
    if case.scope.is_of_one_node and not case.relayed:
        return _NO_PART, "Pull nothing. Look at the image, the driver and the settings."
    if case.status is Status.ERROR:
        return _NO_PART, (
            "Pull nothing yet. Mend that error, or run meshproof qualify to see whether it "
            "follows a node."
        )
    if case.scope is Scope.LINK:
        return "The network", "Pull no node. Check the switches and the network's settings."
    return _NO_PART, steps.to_settle(of_fleet)


def _finding(part: str, step: str, cases: Sequence[Case], names: DeviceNames) -> Finding:
    first = cases[0]
    message = one_line(names.in_text(first.message, ()), _LONGEST_MESSAGE)
    what, evidence = f"{first.id} failed: {message}", ""
    if first.kind is CaseKind.BASELINE:
        what = message
    elif first.kind is CaseKind.EXPECTATION:
        what = f"--expect {first.name} is not met: {message}"
    elif first.status is Status.FAILED and first.relayed and (first.cause or first.location):
        what, evidence = f"{_mismatch(first)} in {first.id}", first.message
    if cases[1:]:
        what = f"{what.rstrip('.')}, and {counted(len(cases) - 1, 'more case')}"
    return Finding(Level.NO_PART, part, what, step, evidence, cases=tuple(c.id for c in cases))


def _mismatch(case: Case) -> str:
    if case.cause is Cause.COLLECTIVE:
        return "a collective changed data on its way"
    at = case.location
    if named := problems.operation(at):
        return f"several devices are wrong alike in {named},"
    if at and at.module and at.phase:
        return f"the numbers first go wrong at {at.module} ({at.phase.value}),"
    return "the numbers differ from the reference's"

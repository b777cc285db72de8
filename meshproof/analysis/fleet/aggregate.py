"""Turns the runner's records and each group's results into the fleet's results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis import coverage, waivers
from meshproof.analysis.aggregate import aggregate, hardware_caveats
from meshproof.analysis.fleet import devices, idle, merge, previous, quarantine
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun, brief
from meshproof.analysis.fleet.merge import FleetRanks
from meshproof.analysis.fleet.retest import RetestRequirements
from meshproof.analysis.fleet.suspects import suspects
from meshproof.analysis.fleet.verdicts import NodeClassifier
from meshproof.analysis.fleet.votes import with_fleet_vote
from meshproof.analysis.last_records import with_last_records
from meshproof.analysis.record_set import RecordSet
from meshproof.core import legacy
from meshproof.core.coverage import Coverage
from meshproof.core.grouping import grouped
from meshproof.core.records import (
    RUNNER,
    End,
    GroupFinished,
    NodesDiscovered,
    NodeUnavailable,
    QualificationStarted,
    QuarantineApplied,
)
from meshproof.core.results import Case, CaseKind, Node, NodeVerdict, Rank, Results, Status, Verdict
from meshproof.core.text import counted, in_order, one_line, some_of

_STATUSES = {
    NodeVerdict.QUALIFIED: Status.PASSED,
    NodeVerdict.FAILED: Status.FAILED,
    NodeVerdict.SUSPECT: Status.FAILED,
    NodeVerdict.UNTESTED: Status.NOT_RUN,
}
_NOTHING_TESTED = "no node was tested in this run: --retest tests them all again"
_NOT_ONE_WORLD = "the nodes did not all form one world, so not every link between them was tested"
_MOST_CAVEATS = 12
_MOST_REASONS = 3


def aggregate_logs(record_set: RecordSet, groups: Mapping[str, RecordSet]) -> Results:
    """From saved logs. `groups` has each group's records, by the name of its run."""
    finished = record_set.of(GroupFinished, RUNNER)
    return aggregate_fleet(
        record_set, [GroupRun.of(each, groups.get(each.run, RecordSet())) for each in finished]
    )


def aggregate_fleet(record_set: RecordSet, runs: Iterable[GroupRun]) -> Results:
    asked = record_set.first(QualificationStarted, RUNNER) or QualificationStarted()
    discovered = record_set.first(NodesDiscovered, RUNNER) or NodesDiscovered(())
    known = {member.name for member in discovered.members}
    runs = [run for run in runs if run.nodes and known.issuperset(run.nodes)]
    evidence = FleetEvidence(discovered.members, with_fleet_vote(in_sequence(runs), record_set))
    cut_short = next(_flaws_of_the_log(record_set), "")
    unavailable = {each.node: each for each in record_set.of(NodeUnavailable, RUNNER)}
    earlier = previous.unpack(asked.previous)
    origin = _origin(record_set, evidence.group_runs)
    earlier, stale = _with_devices_seen(earlier, evidence)
    stale |= _on_other_software(earlier, evidence)
    stale |= previous.outdated(earlier, origin.coverage, asked.retest)
    away = {*discovered.departed, *(node.name for node in (earlier.departed if earlier else ()))}
    away -= known
    retest = RetestRequirements(earlier, origin.coverage, evidence, away)
    classifier = NodeClassifier(evidence, asked, unavailable, cut_short, retest, stale, origin)
    judged = {name: node for name in evidence.of if (node := classifier.verdict(name))}
    deferred = {name: classifier.deferral(name) for name in evidence.of}
    for name in previous.proven(earlier) - stale.keys():
        if deferred.get(name) and not evidence.of[name].member.obstacle:
            del judged[name]  # it gave way, so its pass stands
    passed = {name for name, node in evidence.of.items() if node.passes}
    every = [
        _with_failures(classifier.as_partner(node) if _is_qualified(node) else node, retest)
        for node in previous.merged(judged, earlier, stale, passed).values()
    ]
    applied = record_set.first(QuarantineApplied, RUNNER) or QuarantineApplied()
    every = [quarantine.with_marks(replace(node, deferred=None), applied) for node in every]
    if asked.idle:
        old = previous.known(earlier)
        every = [
            idle.with_turn(
                n, evidence.of.get(n.name), deferred.get(n.name), old.get(n.name), origin
            )
            for n in every
        ]
    nodes = _with_facts((node for node in every if node.name not in away), evidence)
    ranks = FleetRanks([node.name for node in nodes], evidence.group_runs, earlier)

    cases = list(merge.cases(evidence.group_runs, ranks, evidence.common))
    verdict, reason = _verdict(nodes, cases, evidence, cut_short, asked.idle)
    if verdict is Verdict.PASS:  # what a lost group left out, others have made up for
        cases = [case for case in cases if case.status is not Status.NOT_RUN]
    fresh = [node.name for node in judged.values() if _is_qualified(node)]
    cases = merge.without_cleared(cases, ranks, fresh)
    nodes = _with_untested_links(nodes, fresh, evidence)
    settled = {name for name, node in judged.items() if node.verdict is not NodeVerdict.UNTESTED}
    carried = [node for node in nodes if node.name not in settled]
    longest = list(_longest_runs(fresh, evidence))
    caveats = (
        *quarantine.caveats(applied),
        *discovered.caveats,
        *asked.caveats,
        *_of_departures(discovered.departed, earlier),
        *_of_nodes(nodes),
        *_of_worlds([node for node in nodes if node.name in settled], evidence),
        *hardware_caveats(ranks.ranks, nodes),
        *waivers.caveats(cases, origin.waivers, origin.started[:10]),
        *previous.caveats(carried),
        *[_NOTHING_TESTED] * (verdict is Verdict.PASS and not (evidence.group_runs or asked.idle)),
    )
    results = replace(
        origin,
        verdict=verdict,
        reason=one_line(reason),
        nodes=tuple(nodes),
        ranks=tuple(ranks.ranks),
        cases=(*cases, *map(_case_of, nodes)),
        suspects=(*suspects(judged, evidence, ranks), *previous.suspects(earlier, carried, ranks)),
        problems=tuple(_problems(cut_short, evidence.group_runs)),
        caveats=tuple(dict.fromkeys(caveats)),
        departed=tuple(node for node in every if node.name in away and node.open_failures),
        left=discovered.departed,
        sweeps=merge.sweeps(evidence.group_runs),
        curves=merge.curves(evidence.group_runs),
        steps=merge.steps(evidence.group_runs),
        seconds_tested=min((each.seconds_tested for each in longest), default=0.0),
        repeats=min((each.repeats for each in longest), default=0),
    )
    results = replace(results, faulty_devices=devices.still_faulty(earlier, results))
    return with_last_records(results, record_set)


def in_sequence(runs: Iterable[GroupRun]) -> list[GroupRun]:
    """The runs in the order in which they were planned, whichever ended first."""
    return sorted(runs, key=lambda run: (run.round, in_order(run.run)))


def _flaws_of_the_log(record_set: RecordSet) -> Iterator[str]:
    end = record_set.first(End, RUNNER)
    if not end:
        yield "the runner's log stops before its end"
    elif end.problem:
        yield end.problem
    if missing := record_set.missing(RUNNER):
        yield f"{counted(missing, 'record')} went missing from the runner's log"
    yield from record_set.damage


def _problems(cut_short: str, runs: Sequence[GroupRun]) -> list[str]:
    groups = defaultdict(list)
    for run in runs:
        if not run.whole or run.results.problems:
            groups[brief(run.results.problems[0]) if run.whole else run.why].append(run.run)
    listed = [f"{some_of(runs, 2)}: {why}" for why, runs in groups.items() if why != cut_short]
    return [*filter(None, [cut_short]), *listed[:_MOST_CAVEATS]]


def _with_devices_seen(
    earlier: Results | None, evidence: FleetEvidence
) -> tuple[Results | None, dict[str, str]]:
    """Only a job shows which devices a node has now. Also gives the passes that do not stand."""
    if not earlier:
        return None, {}
    seen = {name: ranks for run in evidence.group_runs for name, ranks in run.ranks.items()}
    now = devices.with_faulty_devices(devices.without_removed(earlier, seen), seen)
    overruled = previous.proven(earlier) - previous.proven(now)
    stale = dict.fromkeys(overruled, "it has a device that failed in another node")
    return now, stale | devices.with_other_parts(earlier, seen)


def _on_other_software(earlier: Results | None, evidence: FleetEvidence) -> dict[str, str]:
    """Only a job shows that an image's tag has moved. Like nodes' passes then do not stand."""
    seen: dict[str, list[Rank]] = defaultdict(list)
    for run in evidence.group_runs:
        seen[evidence.of[run.nodes[0]].member.kind] += run.results.ranks
    wanted = {
        kind: Coverage(
            image_digest=coverage.only(rank.image_digest for rank in ranks),
            torch=coverage.only(rank.facts.get("torch", "") for rank in ranks),
        )
        for kind, ranks in seen.items()
    }
    found = {}
    for name, node in previous.known(earlier).items():
        now = name in evidence.of and wanted.get(evidence.of[name].member.kind)
        if now and node.coverage and _is_qualified(node):
            found[name] = coverage.shortfall(node.coverage, now)
    return {name: f"it had qualified, but not {gap}" for name, gap in found.items() if gap}


def _is_qualified(node: Node) -> bool:
    return node.verdict is NodeVerdict.QUALIFIED


def _with_failures(node: Node, retest: RetestRequirements) -> Node:
    failures = retest.after(node.name)
    checks = (check for each in failures for check in each.checks if node.verdict.is_bad)
    return replace(node, open_failures=failures, must_pass=tuple(dict.fromkeys(checks)))


def _with_facts(nodes: Iterable[Node], evidence: FleetEvidence) -> list[Node]:
    facts = {n.name: n.facts for run in evidence.group_runs for n in run.results.nodes if n.facts}
    warnings: dict[str, dict[str, None]] = defaultdict(dict)
    for node in (node for run in evidence.group_runs for node in run.results.nodes):
        warnings[node.name] |= dict.fromkeys(node.warnings)
    listed = [
        replace(
            node,
            facts=facts.get(node.name, node.facts),
            warnings=tuple(dict.fromkeys((*node.warnings, *warnings[node.name]))),
        )
        for node in nodes
    ]
    return sorted(listed, key=lambda node: in_order(node.name))


def _case_of(node: Node) -> Case:
    must_pass = (legacy.MUST_PASS + each for each in node.must_pass)
    qualified = node.verdict is NodeVerdict.QUALIFIED
    status, message = (
        _STATUSES[node.verdict],
        "" if qualified else f"{node.verdict.value}: {node.why}",
    )
    if node.deferred and not node.verdict.is_bad:
        stands = f"not tested ({idle.WORDS[node.deferred]}); it had qualified on {node.tested[:10]}"
        status, message = Status.SKIPPED, message or stands
    return Case(
        f"nodes::{node.name}",
        status,
        message=message,
        notes=(*((node.caveat,) if node.caveat else must_pass), *node.warnings),
        kind=CaseKind.NODE,
    )


def _verdict(
    nodes: Sequence[Node],
    cases: Sequence[Case],
    evidence: FleetEvidence,
    cut_short: str,
    of_idle: bool,
) -> tuple[Verdict, str]:
    due = [node for node in nodes if node.verdict.is_bad or not node.deferred]
    names = {each: [node.name for node in due if node.verdict is each] for each in NodeVerdict}
    parts = [f"{len(names.pop(NodeVerdict.QUALIFIED))} of {counted(len(nodes), 'node')} qualified"]
    if of_idle:
        tested = any(not node.deferred for node in nodes)
        parts = [f"{parts[0]} in this run" if tested else "no node was tested in this run"]
    parts += [f"{each.value}: {some_of(found, 4)}" for each, found in names.items() if found]
    if evidence.common:
        run, symptom = next(iter(evidence.common.items()))
        parts.append(
            f"the nodes all fail {symptom.name} alike, so blame the software or the settings: "
            f"{run.why}"
        )
    elif untested := [node for node in due if node.verdict is NodeVerdict.UNTESTED]:
        parts[-1] = f"untested: {_by_reason(untested, cut_short)}"
    elif cut_short:
        parts = [*(parts if nodes else ()), cut_short]
    parts += idle.summary(nodes)
    failed = any(case.status.is_failure for case in cases)
    if failed or names[NodeVerdict.FAILED] or names[NodeVerdict.SUSPECT]:
        return Verdict.FAIL, "; ".join(parts)
    whole = any(map(_is_qualified, nodes)) and not names[NodeVerdict.UNTESTED] and not cut_short
    return Verdict.PASS if whole else Verdict.INCOMPLETE, "; ".join(parts)


def _by_reason(untested: Sequence[Node], cut_short: str) -> str:
    """No node is given another's reason. What cut the run short comes first."""
    groups = defaultdict(list)
    for node in untested:
        stopped = cut_short and node.why.endswith(brief(cut_short))
        groups[cut_short if stopped else node.why].append(node.name)
    whys = sorted(groups, key=lambda why: (why != cut_short, -len(groups[why])))
    told = ", ".join(f"{some_of(groups[why], 4)} ({why})" for why in whys[:_MOST_REASONS])
    if others := sum(len(groups[why]) for why in whys[_MOST_REASONS:]):
        told += f", and {others} more for other reasons"
    return f"{told}; {cut_short}" if cut_short and cut_short not in groups else told


def _of_nodes(nodes: Sequence[Node]) -> Iterator[str]:
    by_caveat = grouped((node.caveat, node.name) for node in nodes if node.caveat)
    for caveat, names in list(by_caveat.items())[:_MOST_CAVEATS]:
        yield f"{some_of(names, 3)} {caveat}"


def _of_departures(names: Sequence[str], earlier: Results | None) -> Iterator[str]:
    known = previous.known(earlier)
    by_verdict = grouped((known[name].verdict.value, name) for name in names if name in known)
    for verdict, alike in by_verdict.items():
        yield f"{some_of(alike, 4)} ({verdict}) left the fleet since --previous"


def _of_worlds(judged: Sequence[Node], evidence: FleetEvidence) -> list[str]:
    """What the runs that qualified a node say of their own setup."""
    deciding = [node.setup_caveats for node in judged if _is_qualified(node)]
    every = deciding or [run.setup_caveats for run in evidence.group_runs]
    told = list(dict.fromkeys(caveat for each in every for caveat in each))
    return told[:_MOST_CAVEATS] + [_NOT_ONE_WORLD] * (_NOT_ONE_WORLD in told)


def _with_untested_links(
    nodes: Sequence[Node], fresh: Sequence[str], evidence: FleetEvidence
) -> list[Node]:
    """A node that is new to the list has not met those that --previous carries over, either."""
    qualified = {node.name for node in nodes if _is_qualified(node)}
    if not fresh or any(qualified.issubset(run.nodes) for run in evidence.of[fresh[0]].group_runs):
        return list(nodes)
    names = set(fresh)
    return [
        replace(node, setup_caveats=(*node.setup_caveats, _NOT_ONE_WORLD))
        if node.name in names
        else node
        for node in nodes
    ]


def _longest_runs(qualified: Sequence[str], evidence: FleetEvidence) -> Iterator[Results]:
    for name in qualified:
        longest = max(
            evidence.of[name].group_runs, key=lambda run: (run.timed, run.results.seconds_tested)
        )
        yield longest.results


def _origin(record_set: RecordSet, runs: Sequence[GroupRun]) -> Results:
    """When, how and with what the fleet was tested."""
    own = replace(aggregate(record_set), of_fleet=True, comparison=None)
    heard = next((run.results for run in runs if run.results.profile), own)
    return replace(
        own,
        rounds=len({run.round for run in runs}),
        image=heard.image,
        profile=heard.profile,
        seed=heard.seed,
        versions=heard.versions | own.versions,
    )

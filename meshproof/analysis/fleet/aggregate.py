"""The runner's records and each group's results in, the fleet's results out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis import health, waivers
from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.baseline import with_comparison
from meshproof.analysis.fleet import merge, previous
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun, brief
from meshproof.analysis.fleet.merge import FleetRanks
from meshproof.analysis.fleet.retest import RetestRequirements
from meshproof.analysis.fleet.suspects import suspects
from meshproof.analysis.fleet.verdicts import NodeClassifier
from meshproof.analysis.metrics import odd_versions, unused_devices
from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import (
    RUNNER,
    Comparison,
    End,
    GroupFinished,
    NodesDiscovered,
    NodeUnavailable,
    QualificationStarted,
)
from meshproof.core.results import Case, CaseKind, Node, NodeVerdict, Results, Status, Verdict
from meshproof.core.text import counted, in_order, one_line, some_of

_STATUSES = {
    NodeVerdict.QUALIFIED: Status.PASSED,
    NodeVerdict.FAILED: Status.FAILED,
    NodeVerdict.SUSPECT: Status.FAILED,
    NodeVerdict.UNTESTED: Status.NOT_RUN,
}
_MOST_CAVEATS = 12


def aggregate_logs(record_set: RecordSet, groups: Mapping[str, RecordSet]) -> Results:
    """From saved logs, with the groups' by the names of their runs."""
    tried = record_set.of(GroupFinished, RUNNER)
    return aggregate_fleet(
        record_set, [GroupRun.of(each, groups.get(each.run, RecordSet())) for each in tried]
    )


def aggregate_fleet(record_set: RecordSet, group_runs: Iterable[GroupRun]) -> Results:
    asked = record_set.first(QualificationStarted, RUNNER) or QualificationStarted()
    enrolled = record_set.first(NodesDiscovered, RUNNER) or NodesDiscovered(())
    known = {member.name for member in enrolled.members}
    group_runs = [
        group_run
        for group_run in group_runs
        if group_run.nodes and known.issuperset(group_run.nodes)
    ]
    evidence = FleetEvidence(enrolled.members, in_sequence(group_runs))
    cut_short = next(_flaws_of_the_log(record_set), "")
    withheld = {each.node: each.why for each in record_set.of(NodeUnavailable, RUNNER)}
    earlier = previous.unpack(asked.previous)
    retest = RetestRequirements(earlier)
    judge = NodeClassifier(evidence, asked, withheld, cut_short, retest)
    judged = {name: node for name in evidence.of if (node := judge.verdict(name))}
    nodes = _with_facts(previous.under(judged, earlier), evidence)
    owed = retest.notes([node.name for node in nodes if previous.is_bad(node)], evidence)
    ranks = FleetRanks([node.name for node in nodes], evidence.group_runs, earlier)

    cases = list(merge.cases(evidence.group_runs, ranks))
    verdict, reason = _verdict(nodes, cases, evidence, cut_short)
    if verdict is Verdict.PASS:  # what a lost group left out, others have made up for
        cases = [case for case in cases if case.status is not Status.NOT_RUN]
    fresh = [node.name for node in judged.values() if node.verdict is NodeVerdict.QUALIFIED]
    origin, longest = _origin(record_set, evidence.group_runs), list(_longest_runs(fresh, evidence))
    caveats = (
        *enrolled.caveats,
        *_of_nodes(nodes),
        *_of_worlds(fresh, evidence),
        *_of_links(fresh, nodes, evidence),
        *unused_devices(ranks.ranks),
        *health.caveats(nodes),
        *odd_versions(ranks.ranks),
        *waivers.caveats(cases, origin.waivers, origin.started[:10]),
        *previous.caveats(earlier, judged, origin.profile, asked.duration),
    )
    results = replace(
        origin,
        verdict=verdict,
        reason=one_line(reason),
        nodes=tuple(nodes),
        ranks=tuple(ranks.ranks),
        cases=(*cases, *(_case_of(node, owed.get(node.name, ())) for node in nodes)),
        suspects=(*suspects(judged, evidence, ranks), *previous.suspects(earlier, judged, ranks)),
        problems=tuple(_problems(cut_short, evidence.group_runs)),
        caveats=tuple(dict.fromkeys(caveats)),
        sweeps=merge.sweeps(evidence.group_runs),
        curves=merge.curves(evidence.group_runs),
        seconds_tested=min((each.seconds_tested for each in longest), default=0.0),
        repeats=min((each.repeats for each in longest), default=0),
    )
    compared = record_set.first(Comparison, RUNNER)
    return with_comparison(results, compared) if compared else results


def in_sequence(group_runs: Iterable[GroupRun]) -> list[GroupRun]:
    """As they were planned, whichever ended first."""
    return sorted(group_runs, key=lambda group_run: (group_run.round, in_order(group_run.run)))


def _flaws_of_the_log(record_set: RecordSet) -> Iterator[str]:
    end = record_set.first(End, RUNNER)
    if not end:
        yield "the runner's log stops before its end"
    elif end.problem:
        yield end.problem
    if missing := record_set.missing(RUNNER):
        yield f"{counted(missing, 'record')} went missing from the runner's log"
    yield from record_set.damage


def _problems(cut_short: str, group_runs: Sequence[GroupRun]) -> list[str]:
    groups = defaultdict(list)
    for group_run in group_runs:
        if not group_run.whole or group_run.results.problems:
            groups[
                brief(group_run.results.problems[0]) if group_run.whole else group_run.why
            ].append(group_run.run)
    listed = [f"{some_of(runs, 2)}: {why}" for why, runs in groups.items() if why != cut_short]
    return [*filter(None, [cut_short]), *listed[:_MOST_CAVEATS]]


def _with_facts(nodes: Iterable[Node], evidence: FleetEvidence) -> list[Node]:
    facts = {
        n.name: n.facts
        for group_run in evidence.group_runs
        for n in group_run.results.nodes
        if n.facts
    }
    warnings: dict[str, dict[str, None]] = defaultdict(dict)
    for node in (node for group_run in evidence.group_runs for node in group_run.results.nodes):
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


def _case_of(node: Node, owed: tuple[str, ...]) -> Case:
    qualified = node.verdict is NodeVerdict.QUALIFIED
    return Case(
        f"nodes::{node.name}",
        _STATUSES[node.verdict],
        message="" if qualified else f"{node.verdict.value}: {node.why}",
        notes=(*((node.caveat,) if node.caveat else owed), *node.warnings),
        kind=CaseKind.NODE,
    )


def _verdict(
    nodes: Sequence[Node], cases: Sequence[Case], evidence: FleetEvidence, cut_short: str
) -> tuple[Verdict, str]:
    names = {each: [node.name for node in nodes if node.verdict is each] for each in NodeVerdict}
    parts = [f"{len(names.pop(NodeVerdict.QUALIFIED))} of {counted(len(nodes), 'node')} qualified"]
    parts += [f"{each.value}: {some_of(found, 4)}" for each, found in names.items() if found]
    if evidence.common:
        group_run, symptom = next(iter(evidence.common.items()))
        parts.append(
            f"the nodes all fail {symptom} alike, so blame the software or the settings: "
            f"{group_run.why}"
        )
    elif whys := Counter(node.why for node in nodes if node.verdict is NodeVerdict.UNTESTED):
        parts[-1] += f" ({cut_short or whys.most_common(1)[0][0]})"
    elif cut_short:
        parts = [*(parts if nodes else ()), cut_short]
    red = any(case.status.red for case in cases)
    if red or names[NodeVerdict.FAILED] or names[NodeVerdict.SUSPECT]:
        return Verdict.FAIL, "; ".join(parts)
    whole = nodes and not names[NodeVerdict.UNTESTED] and not cut_short
    return Verdict.PASS if whole else Verdict.INCOMPLETE, "; ".join(parts)


def _of_nodes(nodes: Sequence[Node]) -> Iterator[str]:
    by_caveat = defaultdict(list)
    for node in nodes:
        if node.caveat:
            by_caveat[node.caveat].append(node.name)
    for caveat, names in list(by_caveat.items())[:_MOST_CAVEATS]:
        yield f"{some_of(names, 3)} {caveat}"


def _of_worlds(qualified: Sequence[str], evidence: FleetEvidence) -> Iterator[str]:
    """What the runs that qualified a node say of themselves."""
    told: dict[str, None] = {}
    deciding = {evidence.of[name].passes[-1]: None for name in qualified} or evidence.group_runs
    for group_run in deciding:
        results = group_run.results
        anew = previous.worked_out_anew(results)
        anew.update(waivers.caveats(results.cases, results.waivers, results.started[:10]))
        told |= dict.fromkeys(caveat for caveat in results.caveats if caveat not in anew)
    yield from list(told)[:_MOST_CAVEATS]


def _of_links(
    fresh: Sequence[str], nodes: Sequence[Node], evidence: FleetEvidence
) -> Iterator[str]:
    """A node that is new to the list has not met those that --previous carries over, either."""
    qualified = {node.name for node in nodes if node.verdict is NodeVerdict.QUALIFIED}
    if fresh and not any(
        qualified.issubset(each.nodes) for each in evidence.of[fresh[0]].group_runs
    ):
        yield "the nodes did not all form one world, so not every link between them was tested"


def _longest_runs(qualified: Sequence[str], evidence: FleetEvidence) -> Iterator[Results]:
    for name in qualified:
        longest = max(
            evidence.of[name].group_runs, key=lambda t: (t.timed, t.results.seconds_tested)
        )
        yield longest.results


def _origin(record_set: RecordSet, group_runs: Sequence[GroupRun]) -> Results:
    """When, how and with what the fleet was tested."""
    own = replace(aggregate(record_set), of_fleet=True, comparison=None)
    heard = next((group_run.results for group_run in group_runs if group_run.results.profile), own)
    return replace(
        own,
        rounds=len({group_run.round for group_run in group_runs}),
        image=heard.image,
        profile=heard.profile,
        seed=heard.seed,
        versions=heard.versions | own.versions,
    )

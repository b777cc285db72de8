"""Everything that keeps a run from being whole, and so from passing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from meshproof.analysis.blame_ranks import blame
from meshproof.analysis.incidents import Incident
from meshproof.analysis.record_set import RecordSet
from meshproof.core.grouping import grouped
from meshproof.core.records import (
    RUNNER,
    End,
    NodeSetup,
    NodeStarted,
    Plan,
    RankReady,
    RunStarted,
    StartFailed,
)
from meshproof.core.results import GATE
from meshproof.core.text import counted, one_line, some_of


def problems(record_set: RecordSet, found: Sequence[Incident]) -> list[str]:
    """Causes come before their effects."""
    runner_end = record_set.first(End, RUNNER)
    every = [
        record_set.unreadable,
        runner_end.problem if runner_end else "",
        *(incident.why for incident in found),
        *_obstacles(record_set),
        *_failed_start(record_set),
        *_odd_setups(record_set),
        *_own_problems(record_set),
        *record_set.damage,
        *_disagreements(record_set),
        *_misplacements(record_set),
        *_lost_records(record_set),
    ]
    return list(dict.fromkeys(one_line(problem) for problem in every if problem))


def _obstacles(record_set: RecordSet) -> Iterator[str]:
    found = ((node, setup.obstacle) for node, setup in record_set.every(NodeSetup))
    for obstacle, nodes in _by_value(record_set, found).items():
        yield f"{some_of(nodes)}: {obstacle}"


def _failed_start(record_set: RecordSet) -> Iterator[str]:
    parts = [part for _, part in record_set.every(StartFailed)]
    if parts:
        outcomes = [outcome for part in parts for outcome in part.outcomes]
        world_size = record_set.node_count() * record_set.ranks_per_node()
        fault = blame(outcomes, world_size, parts[0].cut, parts[0].seconds, advancing=False)
        yield "the world did not start" + (f": {fault.message}" if fault else "")


def _by_value(record_set: RecordSet, values: Iterable[tuple[int, str]]) -> dict[str, list[str]]:
    """The names of the nodes that have each value."""
    names = record_set.node_names()
    return grouped((value, names[n]) for n, value in values if value and 0 <= n < len(names))


def _odd_setups(record_set: RecordSet) -> Iterator[str]:
    layouts = (
        (n, counted(s.ranks_per_node, f"{s.device} rank")) for n, s in record_set.every(NodeSetup)
    )
    groups = sorted(_by_value(record_set, layouts).items(), key=lambda group: len(group[1]))
    if len(groups) > 1:
        each = (f"{layout} on {some_of(nodes, 3)}" for layout, nodes in groups)
        yield f"the nodes differ in their devices or in their number of ranks: {'; '.join(each)}"


def _own_problems(record_set: RecordSet) -> Iterator[str]:
    """A node says "this node", so one that is not everyone's is given its nodes' names."""
    ends = ((node, end.problem) for node, end in record_set.every(End))
    for problem, nodes in _by_value(record_set, ends).items():
        yield problem if len(nodes) == record_set.node_count() else f"{some_of(nodes)}: {problem}"


def _disagreements(record_set: RecordSet) -> Iterator[str]:
    plans = [plan for _, plan in record_set.every(Plan)]
    if any(plan.cases != plans[0].cases for plan in plans):
        yield "the nodes planned different cases: do they all run one image?"
    elif any(plan.meeting != plans[0].meeting for plan in plans):
        yield "the logs come from different runs"
    if len({started.nodes for _, started in record_set.every(NodeStarted)}) > 1:
        yield "the nodes were given different node counts"


def _misplacements(record_set: RecordSet) -> Iterator[str]:
    """A patch or a webhook can undo the placement, and a pass would then speak of other nodes."""
    if not (launched := record_set.first(RunStarted, RUNNER)):
        return
    names = Counter(started.node for _, started in record_set.every(NodeStarted))
    if launched.allowed and (strangers := sorted(set(names) - set(launched.allowed))):
        yield f"it ran on {some_of(strangers)}, which --node did not name"
    shared = [name for name, pods in names.items() if pods > 1]
    if shared and launched.launcher != GATE:  # which tests a job wherever that was placed
        yield f"several of the run's nodes were in truth one: {some_of(shared)}"


def _lost_records(record_set: RecordSet) -> Iterator[str]:
    names = dict(enumerate(record_set.node_names()))
    if not names:
        yield "there is no record of any node"
    nodes = list(names)
    if record_set.heard_from(RUNNER):
        names[RUNNER] = "the runner"
    if silent := [name for writer, name in names.items() if not record_set.heard_from(writer)]:
        yield f"there is no record from {some_of(silent)}"
    heard = {writer: name for writer, name in names.items() if record_set.heard_from(writer)}
    if gaps := [name for writer, name in heard.items() if record_set.missing(writer)]:
        missing = sum(map(record_set.missing, heard))
        yield f"{counted(missing, 'record')} went missing from the log of {some_of(gaps)}"
    if cut := [name for writer, name in heard.items() if not record_set.ended(writer)]:
        yield f"the log of {some_of(cut)} stops before its end"
    needed = (NodeStarted, NodeSetup, Plan, RankReady)
    if bare := [names[node] for node in nodes if not all(record_set.of(k, node) for k in needed)]:
        yield f"{some_of(bare)} did not get as far as the first case"

"""What a run tested, and what it did not."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from meshproof.analysis import environment
from meshproof.core.records import Scope
from meshproof.core.results import CaseKind, NodeVerdict, Results, Status
from meshproof.core.text import counted, one_line, some_of

_MOST_REASONS = 6
_SCOPES = {
    Scope.HEALTH: "what the drivers say of devices and ports",
    Scope.DEVICE: "each device on its own",
    Scope.LINK: "the links and collectives on their own",
    Scope.TRAINING: "training",
}


def tested(results: Results) -> Iterator[str]:
    ran = [c for c in results.check_cases if c.status is Status.PASSED or c.status.is_failure]
    if not ran:
        return
    facts = environment.spread(results)
    if results.ranks:
        nodes = counted(len({rank.node for rank in results.ranks}), "node")
        models = some_of(facts.get("device_name", ()), 3)
        ranks = counted(len(results.ranks), f"{environment.device_kinds(results)} rank")
        yield f"{ranks} on {nodes}" + f" ({models})" * bool(models)
    software = [name for name in ("torch", "backend", "transport", "driver") if name in facts]
    if software := [name for name in software if list(facts[name]) != ["none"]]:
        yield ", ".join(f"{name} {' or '.join(list(facts[name])[:3])}" for name in software)
    profile = f" of the {results.profile} profile" * bool(results.profile)
    times = f", {results.repeats} times" * (results.repeats > 1)
    families = some_of(Counter(case.family for case in ran), 16)
    yield f"{counted(len(ran), 'case')}{profile}{times}: {families}"


def untested(results: Results) -> Iterator[str]:
    yield from results.caveats
    yield from (f"cut short: {problem}" for problem in results.problems[:_MOST_REASONS])
    if len(results.nodes) == 1 and not results.of_fleet:
        yield "the network between nodes, since the world had one node"
    if results.of_fleet:
        away = [
            node.name
            for node in results.nodes
            if node.verdict is NodeVerdict.UNTESTED or node.deferred
        ]
        yield from [f"{counted(len(away), 'node')}: {some_of(away)}"] if away else ()
    cases = results.check_cases
    chosen = {case.scope for case in cases if case.kind is CaseKind.CHECK}
    if chosen and not results.selftest:
        for scope, what in _SCOPES.items():
            if scope not in chosen:
                yield f"{what}: no {scope.value} check was chosen"
    if unrun := sum(case.status is Status.NOT_RUN for case in cases):
        yield f"{counted(unrun, 'case')} gave no result"
    if known := sum(case.status is Status.KNOWN and not case.waiver for case in cases):
        yield f"{counted(known, 'case')} met a known fault of torch"
    skipped = defaultdict(list)
    for case in cases:
        if case.status is Status.SKIPPED:
            skipped[one_line(case.message, 200)].append(case)
    reasons = sorted(skipped.items(), key=lambda item: -len(item[1]))
    for reason, alike in reasons[:_MOST_REASONS]:
        yield f"{counted(len(alike), 'case')} skipped: {reason}"
    if rest := sum(len(alike) for _, alike in reasons[_MOST_REASONS:]):
        yield f"{counted(rest, 'case')} skipped for other reasons"

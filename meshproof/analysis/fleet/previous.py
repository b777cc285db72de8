"""What `--previous` carries over: the verdicts that stand, and each node's history."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis import coverage
from meshproof.analysis.fleet.merge import FleetRanks, renumbered
from meshproof.analysis.open_failures import RunFailures, is_waived
from meshproof.core.coverage import Coverage
from meshproof.core.errors import UsageError
from meshproof.core.results import (
    EarlierVerdict,
    Node,
    NodeVerdict,
    Rank,
    Results,
    Suspect,
    results_from,
)
from meshproof.core.serialization import to_data
from meshproof.core.text import counted, some_of

_MOST_REMEMBERED = 20
_MOST_RUNS_NAMED = 3


def pack(results: Results | None) -> str:
    """The results as text for a record, so that the logs alone give the same results."""
    if not results:
        return ""
    kept = replace(completed(results), cases=(), sweeps=(), curves=(), steps=None, comparison=None)
    return json.dumps(to_data(kept))


def unpack(text: str) -> Results | None:
    try:
        return completed(results_from(json.loads(text))) if text else None
    except ValueError as error:
        raise UsageError(f"the earlier results in this log cannot be read: {error}") from None


def why_no_evidence(results: Results) -> str:
    """Why `--previous` and the history cannot take these results. Empty if they can."""
    if results.selftest:
        return "is a selftest's, which says nothing of the nodes"
    return "names no node" if all(node.unnamed for node in results.nodes) else ""


def completed(earlier: Results) -> Results:
    """The first release kept no open failures, so they are worked out from its cases."""
    failures, listed = RunFailures(earlier), any(node.must_pass for node in earlier.nodes)

    def complete(node: Node) -> Node:
        if node.run or node.open_failures or node.verdict is NodeVerdict.UNTESTED:
            return node
        if node.verdict is NodeVerdict.QUALIFIED:
            found = failures.waived(node.name)
        elif node.verdict is NodeVerdict.SUSPECT:
            found = failures.with_links(node.name)
        else:
            found = [failures.of(node.name)]
        if listed and node.verdict.is_bad:
            found = [replace(each, checks=node.must_pass, cases=()) for each in found]
        return replace(node, run=earlier.run, open_failures=tuple(found))

    return replace(earlier, nodes=tuple(map(complete, earlier.nodes)))


def why_not_covered(node: Node, ranks: Sequence[Rank], asked: Coverage) -> str:
    """Why a node's pass does not stand for what is asked now. Empty if it does."""
    if not node.coverage:
        return "it had qualified, but the earlier results do not show with what"
    if lapsed := [each for each in node.open_failures if not is_waived(each, asked)]:
        cases = some_of((case for each in lapsed for case in each.cases), 2)
        return f"it had qualified only with a waiver for {cases}, which no longer holds"
    gap = coverage.shortfall(node.coverage, asked, ranks)
    return gap and f"it had qualified, but not {gap}"


def outdated(earlier: Results | None, asked: Coverage | None, retest: bool) -> dict[str, str]:
    """The nodes whose pass does not stand, each with the reason."""
    if not earlier or not asked:  # the first release's logs do not say what was asked
        return {}
    ranks, found = earlier.ranks_by_node(), {}
    for node in earlier.nodes:
        if node.verdict is NodeVerdict.QUALIFIED:
            own = ranks.get(node.name, ())
            trusted = node if is_borne_out(node, own, earlier) else replace(node, coverage=None)
            why = why_not_covered(trusted, own, asked)
            found[node.name] = why or "it had qualified, and --retest asks for a new test" * retest
    return {name: why for name, why in found.items() if why}


def is_borne_out(node: Node, ranks: Sequence[Rank], results: Results) -> bool:
    """Whether the rest of the file agrees with the node's own account of its test."""
    done = node.coverage or Coverage()
    pairs = [(done.torch, rank.facts.get("torch")) for rank in ranks]
    if node.run == results.run:
        pairs += [(getattr(done, n), getattr(results, n)) for n in ("launcher", "image", "profile")]
    return all(own == told for own, told in pairs if told)


def standing(earlier: Results | None, stale: Mapping[str, str]) -> Results | None:
    """The earlier results with only the passes that stand."""
    if not earlier:
        return None
    nodes = (
        _untested(node, stale[node.name]) if node.name in stale else node for node in earlier.nodes
    )
    return replace(earlier, nodes=tuple(nodes))


def _untested(node: Node, why: str) -> Node:
    return Node(node.name, NodeVerdict.UNTESTED, node.facts, why, open_failures=node.open_failures)


def known(earlier: Results | None) -> dict[str, Node]:
    """By name, with those that had left the fleet."""
    return {node.name: node for node in (*earlier.departed, *earlier.nodes)} if earlier else {}


def with_nodes(earlier: Results, nodes: Mapping[str, Node]) -> Results:
    """With these in place of those of their names, or added."""
    news = dict(nodes)
    departed = tuple(news.pop(node.name, node) for node in earlier.departed)
    listed = tuple(news.pop(node.name, node) for node in earlier.nodes)
    return replace(earlier, nodes=(*listed, *news.values()), departed=departed)


def overruled(node: Node, bad: EarlierVerdict) -> Node:
    """The node with a bad verdict that its own test did not clear."""
    return Node(
        *(node.name, bad.verdict, node.facts, bad.why),
        history=(as_earlier(node), *node.history) if node.run else node.history,
        run=bad.run,
        tested=bad.tested,
        open_failures=node.open_failures,
        tried=max(node.tried, node.tested),
    )


def proven(earlier: Results | None) -> set[str]:
    nodes = earlier.nodes if earlier else ()
    return {node.name for node in nodes if node.verdict is NodeVerdict.QUALIFIED}


def absent(earlier: Results | None, present: Collection[str]) -> tuple[str, ...]:
    return tuple(node.name for node in earlier.nodes if node.name not in present) if earlier else ()


def departed(
    earlier: Results | None, listed: Collection[str], named: Collection[str]
) -> tuple[str, ...]:
    """The nodes that have left a cluster. One that the user names has not, wherever it is.

    None has if the cluster lists no node, or if it seems to be another: all are absent, and the
    user has named none."""
    gone = absent(earlier, {*listed, *named})
    is_another = earlier and len(gone) == len(earlier.nodes) and not named
    return gone if listed and not is_another else ()


def bad_links(earlier: Results | None) -> tuple[tuple[str, ...], ...]:
    nodes = known(earlier).values()
    links = ((node.name, each.peer) for node in nodes for each in node.open_failures if each.peer)
    return tuple({frozenset(link): link for link in reversed(list(links))}.values())[::-1]


def merged(
    judged: Mapping[str, Node],
    earlier: Results | None,
    stale: Mapping[str, str],
    passed: Collection[str],
) -> dict[str, Node]:
    """A node that was bad stays so until a test says otherwise."""
    nodes = dict(judged)
    if not earlier:
        return nodes
    for name, old in known(earlier).items():
        last = as_earlier(old, earlier.run if old.verdict is NodeVerdict.UNTESTED else "")
        # Nights on which a node was busy would push its verdicts out.
        skipped = old.deferred and old.verdict is NodeVerdict.UNTESTED
        history = old.history if skipped else remembered(old.history, last)
        new = judged.get(name)
        if new and new.verdict is NodeVerdict.UNTESTED and old.verdict.is_bad:
            found = old.carried_from or last
            again = "not cleared" if name in passed else "not tested again"
            why = f"{found.run}: " * bool(found.run) + f"{found.why}; {again}: {new.why}"
            nodes[name] = replace(old, why=why, history=history, carried_from=found)
        elif new:
            why = new.why
            if new.verdict is NodeVerdict.UNTESTED and name in stale:
                why += f"; {stale[name]}"
            nodes[name] = replace(new, facts=old.facts, why=why, history=history)
        elif name in stale:
            nodes[name] = replace(_untested(old, stale[name]), history=history)
        else:
            nodes[name] = old
    return nodes


def as_earlier(node: Node, run: str = "") -> EarlierVerdict:
    return EarlierVerdict(node.run or run, node.verdict, node.why, node.tested)


def remembered(
    history: Sequence[EarlierVerdict], *later: EarlierVerdict
) -> tuple[EarlierVerdict, ...]:
    return (*history, *later)[-_MOST_REMEMBERED:]


def is_fresh(node: Node, results: Results) -> bool:
    """Whether this very run gave the verdict."""
    return (node.run, node.tested) == (results.run, results.started)


def is_among(node: Node, verdicts: Iterable[EarlierVerdict]) -> bool:
    """Whether one of them is the node's own. An undated verdict cannot be told from another."""
    return bool(node.tested) and (node.run, node.tested) in {(v.run, v.tested) for v in verdicts}


def suspects(
    earlier: Results | None, carried: Sequence[Node], ranks: FleetRanks
) -> Iterator[Suspect]:
    """The earlier suspects that name a bad node with no newer result."""
    if not earlier:
        return
    numbers, bad = (
        ranks.renumbering(earlier),
        {node.name for node in carried if node.verdict.is_bad},
    )
    for suspect in earlier.suspects:
        if bad.intersection(suspect.nodes):
            yield replace(suspect, ranks=renumbered(suspect.ranks, numbers))


def caveats(carried: Sequence[Node]) -> Iterator[str]:
    """How old the passes are that were taken over, and what their tests did not show."""
    qualified = [node for node in carried if node.verdict is NodeVerdict.QUALIFIED]
    by_run: dict[tuple[str, str], int] = defaultdict(int)
    for node in qualified:
        by_run[node.tested, node.run] += 1
    runs = sorted(by_run.items())
    for (tested, run), count in runs[:_MOST_RUNS_NAMED]:
        yield f"{counted(count, 'node')} had qualified by {run}" + f" on {tested[:10]}" * bool(
            tested
        )
    if later := sum(count for _, count in runs[_MOST_RUNS_NAMED:]):
        yield f"{counted(later, 'node')} had qualified by later runs"
    yield from dict.fromkeys(caveat for node in qualified for caveat in node.setup_caveats)

"""Which nodes run together in each round.

1. Small groups. With --previous, each node beside a proven one.
2. Each node that has yet to pass with another, beside a proven one, or else alone.
3. All healthy nodes in one world. Beside it, a node that failed with everyone runs alone.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from meshproof.analysis.fleet import previous
from meshproof.analysis.fleet.evidence import FleetEvidence, NodeEvidence
from meshproof.analysis.fleet.group_run import LAST_ROUND
from meshproof.config.settings import FleetSettings
from meshproof.core.grouping import grouped
from meshproof.core.records import FleetNode, NodesDiscovered
from meshproof.core.results import Results

ROUNDS = range(1, LAST_ROUND + 1)

_MOST_JOBS = 128  # by default: each costs the runner threads, and the cluster a watch
_LARGEST_GROWN = 8  # beyond it, few groups would pass and leave proven partners
_MOST_TURNS = 3  # of one partner in the second round, one after another


@dataclass(frozen=True)
class Group:
    nodes: tuple[str, ...]
    timed: bool = False  # it runs for --duration


@dataclass(frozen=True)
class Rules:
    group_size: int = 2
    most_groups: int | None = None  # groups grow so that there are no more
    largest_grown: int | None = None
    most_in_world: int | None = None
    duration: float = 0.0
    old_links: tuple[tuple[str, ...], ...] = ()  # the bad ones of the --previous run


def most_jobs(fleet: FleetSettings) -> int:
    return fleet.max_parallel or _MOST_JOBS


def rules_of(
    fleet: FleetSettings, duration: float | None, earlier: Results | None, most_nodes: int | None
) -> Rules:
    """Groups grow so that all run at once, unless the user has chosen their size or number."""
    grow = "group_size" not in fleet.given and (duration or not fleet.max_parallel)
    return Rules(
        fleet.group_size,
        most_groups=most_jobs(fleet) if grow else None,
        largest_grown=None if duration else _LARGEST_GROWN,
        most_in_world=min(filter(None, [fleet.max_world_nodes, most_nodes]), default=None),
        duration=duration or 0.0,
        old_links=previous.bad_links(earlier),
    )


def plan(
    number: int, evidence: FleetEvidence, rules: Rules, away: Collection[str] = ()
) -> list[Group]:
    """The groups of a round, without the nodes that are `away`. A node may be in several."""
    present = [
        node_evidence
        for name, node_evidence in evidence.of.items()
        if not (node_evidence.member.obstacle or node_evidence.member.defect or name in away)
    ]
    if number == 1:
        return _first_round([node_evidence.member for node_evidence in present], rules)
    if number == 2:
        return _second_round(present, evidence, rules)
    return _last_round(present, evidence, rules)


def world_sizes(discovered: NodesDiscovered, first: Sequence[Group], rules: Rules) -> list[int]:
    """Of the last round, if every group of the first passes."""
    planned = {name for group in first for name in group.nodes}
    members = [member for member in discovered.members if member.name in planned]
    worlds = _worlds(members, {frozenset(group.nodes) for group in first}, rules)
    return [len(world) for world in worlds]


def _first_round(members: Sequence[FleetNode], rules: Rules) -> list[Group]:
    waiting = {member.name: member for member in members if not member.proven}
    groups: list[tuple[str, ...]] = []
    if rules.most_in_world != 1:
        free = {member.name: member for member in members}
        for link in rules.old_links:  # only its two ends together show that it is mended
            ends = [free[name] for name in link if name in free]
            if len(ends) == 2 and ends[0].kind == ends[1].kind and waiting.keys() & link:
                groups.append(tuple(free.pop(end.name).name for end in ends))
        waiting = {name: member for name, member in waiting.items() if name in free}
        proven = [member for member in free.values() if member.proven]
        pairs = _partnered(list(waiting.values()), proven, turns=1)
        groups += [(waiting.pop(name).name, partner) for name, partner in pairs.items()]
    size = rules.group_size
    if rules.most_groups:
        needed = math.ceil(len(waiting) / max(1, rules.most_groups - len(groups)))
        size = max(size, min(needed, rules.largest_grown or needed))
    for names in _names_by(waiting.values(), lambda member: (member.kind, member.domain)):
        groups += _split(names, max(1, len(names) // size), rules.most_in_world)
    return [Group(nodes, timed=bool(rules.duration)) for nodes in groups]


def _second_round(
    present: Sequence[NodeEvidence], evidence: FleetEvidence, rules: Rules
) -> list[Group]:
    if all(len(run.unstarted) == len(run.nodes) and not run.yielded for run in evidence.group_runs):
        return []  # it is the image or the cluster, and would be so again
    again = {each.member.name: each for each in present if _needs_another_run(each)}
    proven = [
        each.member
        for each in present
        if (each.passed_in_company or (each.member.proven and not each.group_runs))
        and each.member.name not in again
    ]
    members = [each.member for each in again.values()]
    pairs = _partnered(members, proven, _MOST_TURNS) if rules.most_in_world != 1 else {}
    # It takes two peers to tell a node's own NIC from its link to one of them.
    on_links = [again[name].member for name in pairs if again[name].is_end_of_a_bad_link]
    taken = set(pairs.values())
    thirds = _partnered(on_links, [each for each in proven if each.name not in taken], turns=1)
    groups, unmatched = [], []
    for name, each in again.items():
        timed = not each.member.proven and not each.has_endured(rules.duration)
        if name in thirds and rules.most_in_world != 2:
            groups.append(Group((name, pairs[name], thirds[name]), timed))
        elif name in pairs:
            groups.append(Group((name, pairs[name]), timed))
        elif each.slow or not any(t.alone and (t.passed or t.symptoms) for t in each.group_runs):
            groups.append(Group((name,), timed))
        elif each.passes:
            unmatched.append(each.member)
    # Those that passed alone meet each other, before one bad network can spoil the last round.
    for names in _names_by(unmatched, lambda member: member.kind):
        met = _split(names, max(1, len(names) // 2), rules.most_in_world)
        groups += (Group(nodes) for nodes in met if len(nodes) > 1)
    return groups


def _needs_another_run(node_evidence: NodeEvidence) -> bool:
    if not node_evidence.group_runs or node_evidence.has_bad_device:
        return False
    if node_evidence.passed_in_company:
        return bool(node_evidence.slow)
    (first, *_), name = node_evidence.group_runs, node_evidence.member.name
    given_up = first.given_up and not first.yielded
    if name in first.unstarted and given_up and len(first.unstarted) < len(first.nodes):
        return False  # others started where it did not, and it would cost the same wait again
    return not node_evidence.member.proven or bool(first.symptoms)


def _last_round(
    present: Sequence[NodeEvidence], evidence: FleetEvidence, rules: Rules
) -> list[Group]:
    healthy, groups = [], []
    for each in present:
        name = each.member.name
        if not evidence.fault_of(name):
            started = any(name not in group_run.unstarted for group_run in each.group_runs)
            cleared = each.passes or (each.member.proven and started)
            if cleared and evidence.common.keys().isdisjoint(each.group_runs):
                healthy.append(each.member)
        elif each.fails_with_anyone and not (
            each.own_failures or any(t.alone for t in each.group_runs)
        ):
            groups.append((name,))
    done = {frozenset(group_run.nodes) for group_run in evidence.group_runs if group_run.passed}
    worlds = (w for w in _worlds(healthy, done, rules) if w[1:] or not evidence.of[w[0]].passes)
    return [Group(nodes) for nodes in (*worlds, *groups)]


def _worlds(
    members: Sequence[FleetNode], done: Collection[frozenset[str]], rules: Rules
) -> Iterator[tuple[str, ...]]:
    by_domain = sorted(members, key=lambda member: member.domain)
    for names in _names_by(by_domain, lambda member: member.kind):
        for world in _split(names, 1, rules.most_in_world):
            if len(world) == 1 and len(names) > 1 and rules.most_in_world != 1:
                world = (names[0], *world)
            if frozenset(world) not in done:
                yield world


def _partnered(
    members: Sequence[FleetNode], proven: Sequence[FleetNode], turns: int
) -> dict[str, str]:
    """A partner of its kind for each that can have one, from its own domain where there is any."""
    turns_left = dict.fromkeys((partner.name for partner in proven), turns)
    pairs: dict[str, str] = {}
    keys: tuple[Callable[[FleetNode], Hashable], ...] = (
        lambda m: (m.kind, m.domain),
        lambda m: m.kind,
    )
    for key in keys:
        for turn in range(turns, 0, -1):
            free = defaultdict(list)
            for partner in reversed(proven):
                if turns_left[partner.name] >= turn:
                    free[key(partner)].append(partner.name)
            for member in members:
                if member.name not in pairs and free[key(member)]:
                    pairs[member.name] = free[key(member)].pop()
                    turns_left[pairs[member.name]] -= 1
    return pairs


def _names_by(
    members: Iterable[FleetNode], key: Callable[[FleetNode], Hashable]
) -> list[list[str]]:
    return list(grouped((key(member), member.name) for member in members).values())


def _split(names: Sequence[str], parts: int, most: int | None) -> Iterator[tuple[str, ...]]:
    """Into parts of nearly one size, and more of them if any would be over `most`."""
    parts = max(parts, math.ceil(len(names) / most) if most else 1)
    edges = [-(-len(names) * part // parts) for part in range(parts + 1)]
    for part in range(parts):
        yield tuple(names[edges[part] : edges[part + 1]])

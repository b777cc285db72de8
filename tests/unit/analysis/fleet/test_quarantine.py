"""The two decisions of a night, on random fleets: who is tested, and who is marked."""

import random
from collections import Counter

import pytest

from meshproof.analysis.fleet import idle, labels, quarantine
from meshproof.analysis.fleet.quarantine import Standing
from meshproof.core.coverage import Coverage, OpenFailure
from meshproof.core.records import Deferral, FleetNode
from meshproof.core.results import SCHEMA, Node, NodeVerdict, Results, Verdict

FAILURES = [OpenFailure((check,), Coverage()) for check in "abc"]


def draw_standing(dice, name):
    bad = Node(name, NodeVerdict.FAILED, run="old", open_failures=(dice.choice(FAILURES),))
    return Standing(labels.label_of(bad) if dice.random() < 0.15 else None, dice.random() < 0.15)


def draw_node(dice, name):
    (verdict,) = dice.choices(list(NodeVerdict), (12, 1, 1, 1))
    failures = (dice.choice(FAILURES),) * (
        verdict is not NodeVerdict.QUALIFIED or dice.random() < 0.2
    )
    return Node(name, verdict, run=dice.choice(["now", "old"]), open_failures=failures)


def test_marks_keep_to_their_rules():
    seen = Counter()
    for seed in range(400):
        dice = random.Random(seed)
        names = [f"n{n}" for n in range(dice.choice([1, 4, 9, 25, 40]))]
        nodes = {name: draw_node(dice, name) for name in names}
        before = {name: draw_standing(dice, name) for name in names}
        now = before | {name: draw_standing(dice, name) for name in names if dice.random() < 0.1}
        members, most = {n for n in names if dice.random() < 0.9}, dice.choice([None, None, 0, 3])
        results = Results(SCHEMA, "now", Verdict.FAIL, "", nodes=tuple(nodes.values()))
        decision = quarantine.decide(results, members, names, before, now, most, {})

        ours = {name for name in members if not now[name].held}
        steady = {name for name in ours if before[name].mark == now[name].mark}
        marked = {n: labels.read(n, each.mark) for n, each in now.items() if each.mark}
        assert {*decision.mark, *decision.lift} <= ours
        assert set(decision.lift) == {
            name
            for name in steady & marked.keys()
            if nodes[name].verdict is NodeVerdict.QUALIFIED
            and marked[name].open_failures != nodes[name].open_failures
        }
        due = {n for n in ours - marked.keys() if nodes[n].verdict is NodeVerdict.FAILED}
        due = {name for name in due if name in steady or nodes[name].run == "now"}
        limit = max(1, len(names) // 10) if most is None else most
        fits = len(due) + len(marked) - len(decision.lift) <= limit
        assert decision.mark.keys() - marked.keys() == (due if fits else set())
        assert any("the limit" in each for each in decision.remarks) == bool(due and not fits)
        for name, mark in decision.mark.items():
            owed = {*nodes[name].open_failures}
            owed |= {*marked[name].open_failures} if name in marked.keys() - steady else set()
            assert set(labels.read(name, mark).open_failures) == owed
        seen.update(
            lifted=bool(decision.lift), marked=bool(due and fits), over=bool(due and not fits)
        )
    assert min(seen.values()) > 20


@pytest.mark.parametrize(("most", "marked"), [(None, 3), (2, 2), (5, 5)])
def test_runs_on_one_node_each_keep_to_the_limit_together(most, marked):
    now = {f"n{n}": Standing() for n in range(30)}
    for name in now:
        results = Results(SCHEMA, "now", Verdict.FAIL, "", nodes=(Node(name, NodeVerdict.FAILED),))
        decision = quarantine.decide(results, [name], [name], now, now, most, {})
        now |= {each: Standing(mark) for each, mark in decision.mark.items()}
    assert len(quarantine.marks(now)) == marked


def test_the_free_nodes_that_waited_longest_are_chosen():
    for seed in range(200):
        dice = random.Random(seed)
        states = ({}, {"proven": True}, {"obstacle": "busy", "deferred": Deferral.BUSY})
        states += ({"obstacle": "not ready"}, {"defect": "offers 7"})
        members = [FleetNode(f"n{n}", **dice.choice(states)) for n in range(dice.randint(1, 12))]
        turns, most = {m.name: dice.choice([0, 1, 2]) for m in members}, dice.randint(1, 6)
        free = {m.name for m in members if not (m.obstacle or m.defect)}
        tonight = [m for m in idle.choose(members, turns, most) if m.name in free]
        chosen = {m.name for m in tonight if not (m.obstacle or m.proven or m.deferred)}
        waiting = {m.name for m in tonight if m.obstacle and m.deferred is Deferral.NOT_CHOSEN}
        assert (len(chosen), chosen | waiting) == (min(most, len(free)), free)
        assert all(turns[one] <= turns[other] for one in chosen for other in waiting)


def test_the_ends_of_a_bad_link_have_their_turn_together():
    turns = {"a": 1, "b": 1, "c": 2, "d": 3}
    tonight = idle.choose([FleetNode(name) for name in turns], turns, 2, [("d", "a")])
    assert [each.name for each in tonight if not each.obstacle] == ["a", "d"]

"""Weeks of a simulated fleet, through the real planner, verdicts and labels.

The model knows each node's true fault. Once a run has shown one, that node may not qualify while
it lasts, whatever is asked later, whichever nodes are away, and however old the file is."""

import os
import random
from dataclasses import dataclass, replace
from datetime import date, timedelta

import pytest

from benchmarks.simulation import (
    ASKED,
    CASES,
    DEVICE,
    PAIRS,
    SLOW_NETWORK,
    SPEED,
    TRAINING,
    Fault,
    Fleet,
)
from meshproof.analysis.fleet import previous
from meshproof.core.records import FleetNode, Waiver
from meshproof.core.results import NodeVerdict, SuspectKind, Verdict
from meshproof.store import results_file

NAMES = [f"n{number}" for number in range(5)]
# Each fault, with the cases that can show it.
FAULTS = {
    "wrong": (DEVICE, TRAINING),
    "slow": (SPEED,),
    "nic": (PAIRS, TRAINING),
    "subtle": (TRAINING,),
    SLOW_NETWORK: (PAIRS,),
}
NEEDS = {
    "always": lambda _: True,
    "when hot": lambda asked: asked.seconds >= 600,
    "in burn-in": lambda asked: asked.profile == "burn-in",
}

DAYS = 10


@dataclass(frozen=True)
class Options:
    duration: float = 600
    profile: str = "burn-in"
    image: str = "suite:1"
    cases: tuple = CASES
    retest: bool = False


class History:
    """Each day something happens to the fleet, and someone runs `qualify`."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.faults, self.links, self.seen = {}, {}, set()
        self.cordoned, self.removed, self.waivers = set(), set(), ()
        self.labels, self.files, self.day = {} if seed % 3 else None, [], 0

    def play(self):
        events = (self.break_a_part, self.break_a_part, self.repair, self.waive, self.remove_a_node)
        self.break_a_part()
        for _ in range(DAYS):
            self.cordon()
            self.run(self.options(), self.earlier())
            self.dice.choice(events)()

    def break_a_part(self):
        name, other = self.dice.sample(NAMES, 2)
        if not self.links and self.dice.random() < 0.25:
            self.links[min(name, other), max(name, other)] = "corrupting"
        elif len(self.faults) < 2:
            fault = self.dice.choice([*FAULTS]), self.dice.choice(["always", *NEEDS])
            self.faults.setdefault(name, fault)

    def repair(self):
        if broken := [*self.faults, *self.links]:
            part = self.dice.choice(broken)
            (self.faults if part in self.faults else self.links).pop(part)
            self.seen.discard(part)

    def waive(self):
        """For the next run only."""
        cases = {case for kind, _ in self.faults.values() for case in FAULTS[kind]}
        expires = (date(1970, 1, 1) + timedelta(self.day + 1)).isoformat()
        self.waivers = tuple(Waiver(case, "known", expires) for case in sorted(cases))

    def remove_a_node(self):
        """The one that was removed before comes back."""
        self.removed = set(self.dice.sample(NAMES, self.dice.randint(0, 1)))

    def cordon(self):
        one = {self.dice.choice([*self.faults] or NAMES)}
        some = set(self.dice.sample(NAMES, 2))
        self.cordoned = self.dice.choice([set(), set(), set(), one, some, set(NAMES) - one])

    def options(self):
        """The hardest test, or one that differs from it in a way or two."""
        chosen = self.dice.sample(CASES, self.dice.randint(1, 3))
        changes = {
            "duration": self.dice.choice([0, 60]),
            "profile": self.dice.choice(["smoke", "standard"]),
            "image": "suite:2",
            "cases": tuple(case for case in CASES if case in chosen),
            "retest": True,
        }
        return Options(**dict(self.dice.sample([*changes.items()], self.dice.randint(0, 2))))

    def earlier(self):
        """Only the labels could tell a run with a stale file, or none, of what was seen since."""
        if self.labels is not None and self.dice.random() < 0.4:
            return self.dice.choice([None, *self.files])
        return self.files[-1] if self.files else None

    def run(self, asked, earlier):
        self.day += 1
        present = [name for name in NAMES if name not in self.removed]
        fleet = Fleet(
            [FleetNode(name, obstacle="cordoned" * (name in self.cordoned)) for name in present],
            {name: Fault(kind, needs=NEEDS[when]) for name, (kind, when) in self.faults.items()},
            self.links,
            self.waivers,
            asked.cases,
            replace(ASKED, profile=asked.profile, image=asked.image),
            asked.retest,
            self.day,
            self.labels,
            previous.absent(earlier, present),
        )
        results = fleet.qualify(earlier, duration=asked.duration)
        self.files.append(results)
        self.check(results, fleet)
        self.note_what_was_seen(results, fleet, asked.duration)
        return results

    def check(self, results, fleet):
        qualified = {n.name: n for n in results.nodes if n.verdict is NodeVerdict.QUALIFIED}
        asked = fleet.coverage(0)
        for part in self.seen:
            ends = part if part in self.links else (part,)
            shown_by = FAULTS[self.faults[part][0]] if part in self.faults else (PAIRS, TRAINING)
            if all(name in qualified for name in ends):
                assert set(shown_by) & set(asked.waivers), (part, qualified[ends[0]])
        for name, label in (self.labels or {}).items():
            if name in self.seen and label.verdict == "qualified":
                assert '"open_failures":[]' not in label.record
        for node in qualified.values():
            assert node.coverage.image == asked.image
            assert node.coverage.selection in ("", asked.selection)
            assert previous.is_fresh(node, results) or not fleet.retest

    def note_what_was_seen(self, results, fleet, duration):
        """A node that is suspect only for its companion's fault has not had its own seen."""
        named = (s.nodes for s in results.suspects if s.kind is SuspectKind.LINK)
        self.seen |= {tuple(sorted(ends)) for ends in named} & self.links.keys()
        asked = fleet.coverage(duration)
        showing = {
            name: set(FAULTS[kind]) & set(fleet.cases)
            for name, (kind, when) in self.faults.items()
            if NEEDS[when](asked) and set(FAULTS[kind]) & set(fleet.cases)
        }
        for node in results.nodes:
            if node.name in showing and previous.is_fresh(node, results):
                only_fault = len(showing) == 1 and not self.links
                waived = "waiver" in node.caveat and showing[node.name] & set(asked.waivers)
                if node.verdict is NodeVerdict.FAILED or (
                    only_fault and (node.verdict.is_bad or waived)
                ):
                    self.seen.add(node.name)

    def mend_everything(self):
        self.faults, self.links, self.seen = {}, {}, set()
        self.cordoned, self.removed, self.waivers = set(), set(), ()


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_HISTORIES", "50"))))
def test_a_node_qualifies_again_only_after_its_repair(seed):
    history = History(seed)
    history.play()
    results = history.files[-1]
    assert results_file.parse(results_file.render(results), "it") == results

    history.mend_everything()
    for _ in NAMES:  # a node with several bad links meets one of their ends in each run
        if (results := history.run(Options(), results)).verdict is Verdict.PASS:
            break
    assert results.verdict is Verdict.PASS, [(node.name, node.why) for node in results.nodes]

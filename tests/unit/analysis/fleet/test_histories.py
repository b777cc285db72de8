"""Weeks of a simulated fleet, through the real planner, verdicts and labels.

The model knows each node's true fault. Once a run has shown one, that node may not qualify while
it lasts, whatever is asked later, whichever nodes are away, and however old the file is."""

import os
from dataclasses import dataclass, replace
from datetime import date, timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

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

nodes = st.sampled_from(NAMES)
faults = st.tuples(st.sampled_from(sorted(FAULTS)), st.sampled_from(sorted(NEEDS)))
selections = st.sets(st.sampled_from(CASES), min_size=1).map(
    lambda chosen: tuple(case for case in CASES if case in chosen)
)


@dataclass(frozen=True)
class Options:
    duration: float = 600
    profile: str = "burn-in"
    image: str = "suite:1"
    cases: tuple = CASES
    retest: bool = False


options = st.builds(
    Options,
    st.sampled_from([0, 60, 600]),
    st.sampled_from(["smoke", "standard", "burn-in"]),
    st.sampled_from(["suite:1", "suite:2"]),
    st.just(CASES) | selections,
    st.booleans(),
)


class History(RuleBasedStateMachine):
    @initialize(
        labelled=st.booleans(), broken=st.dictionaries(nodes, faults, min_size=1, max_size=2)
    )
    def begin(self, labelled, broken):
        self.faults, self.links, self.seen = dict(broken), {}, set()
        self.cordoned, self.removed, self.waivers = set(), set(), ()
        self.labels, self.files, self.day = {} if labelled else None, [], 0
        self.run(Options(), None)

    @rule(name=nodes, fault=faults)
    def break_a_node(self, name, fault):
        if len(self.faults) < 2:
            self.faults.setdefault(name, fault)

    @rule(ends=st.sets(nodes, min_size=2, max_size=2))
    def break_a_link(self, ends):
        self.links = self.links or {tuple(sorted(ends)): "corrupting"}

    @precondition(lambda self: self.faults or self.links)
    @rule(which=st.integers(0, 5))
    def repair(self, which):
        broken = [*self.faults, *self.links]
        part = broken[which % len(broken)]
        (self.faults if part in self.faults else self.links).pop(part)
        self.seen.discard(part)

    @rule(names=st.sets(nodes, max_size=4))
    def cordon(self, names):
        self.cordoned = names

    @rule(names=st.sets(nodes, max_size=1))
    def remove_from_the_cluster(self, names):
        self.removed = names

    @rule(case=st.sampled_from(CASES), days=st.integers(1, 2))
    def waive(self, case, days):
        expires = (date(1970, 1, 1) + timedelta(self.day + days)).isoformat()
        self.waivers = (Waiver(case, "known", expires),)

    @rule(asked=options)
    def run_with_other_options(self, asked):
        self.run(asked, self.files[-1])

    @rule()
    def run_as_at_first(self):
        self.run(Options(), self.files[-1])

    @precondition(lambda self: self.labels is not None)  # nothing else could know of a later run
    @rule(asked=options, age=st.integers(1, 4))
    def run_with_a_stale_file_or_none(self, asked, age):
        self.run(asked, self.files[-1 - age] if age < len(self.files) else None)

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
                    only_fault and (previous.is_bad(node) or waived)
                ):
                    self.seen.add(node.name)

    def teardown(self):
        """Nor is a node lost for good: once all is mended, the hardest test clears every one."""
        if not getattr(self, "files", None):
            return
        self.faults, self.links, self.seen = {}, {}, set()
        self.cordoned, self.removed, self.waivers = set(), set(), ()
        results = self.files[-1]
        assert results_file.parse(results_file.render(results), "it") == results
        for _ in NAMES:  # a node with several bad links meets one of their ends in each run
            if (results := self.run(Options(), results)).verdict is Verdict.PASS:
                return
        raise AssertionError([(node.name, node.why) for node in results.nodes])


TestHistories = History.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("TEST_HISTORIES", "60")),
    stateful_step_count=14,
)

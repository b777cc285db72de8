"""A simulated fleet that is tested night after night, with a real history."""

from dataclasses import replace

from benchmarks.simulation import ASKED, CASES, Fleet, members
from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.fleet import previous
from meshproof.qualify.planner import Rules
from meshproof.store.history import History

BURN_IN = replace(ASKED, profile="burn-in")


class Nights:
    def __init__(self, path, count=4):
        self.history, self.day = History(path), 0
        self.members = members(count)
        self.serials = {each.name: f"S-{each.name}" for each in self.members}

    def fleet(self, day=None, **more):
        self.day = self.day + 1 if day is None else day
        return Fleet(self.members, day=self.day, serials=dict(self.serials), **more)

    def qualify(self, keep=True, **more):
        results = self.fleet(**more).qualify(self.history.earlier())
        self.history.add([results] * keep)
        return results

    def run(self, keep=True, cases=CASES, **more):
        """One world of all the nodes, as `meshproof run` gives it."""
        fleet = self.fleet(cases=cases, **more)
        fleet.qualify(rules=Rules(group_size=len(self.members)))
        results = aggregate(fleet.logs[0])
        self.history.add([results] * keep)
        return results

    def node(self, name):
        return previous.known(self.history.earlier())[name]

    def tested(self):
        return {node.name: node.tested for node in self.history.summary()[0].nodes}

    def verdict(self, name):
        return self.node(name).verdict.value


def verdicts(results):
    return {node.name: node.verdict.value for node in results.nodes}

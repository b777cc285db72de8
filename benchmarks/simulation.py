"""A simulated fleet. Only the nodes are made up: what they print goes through the real analysis,
planner and verdicts.

    python -m benchmarks.simulation
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from meshproof.analysis.fleet import labels, previous
from meshproof.analysis.fleet.aggregate import aggregate_fleet
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.fleet.labels import Label
from meshproof.analysis.fleet.verdicts import ALONE
from meshproof.analysis.record_set import RecordSet
from meshproof.analysis.waivers import has_expired
from meshproof.config import settings
from meshproof.core import job_names
from meshproof.core.coverage import Coverage
from meshproof.core.measurements import MATMUL, PAIR, BadPaths, Defect, Measurements, Reading
from meshproof.core.records import (
    RUNNER,
    AbortReason,
    CaseBegun,
    CaseEnded,
    ConnectionProbe,
    End,
    Entry,
    FleetNode,
    GroupFinished,
    NodeExited,
    NodeLost,
    NodesAbsent,
    NodesDiscovered,
    NodeSetup,
    NodeStarted,
    Outcome,
    Plan,
    QualificationStarted,
    RankReady,
    RankStatus,
    Record,
    RunStarted,
    Scope,
    Waiver,
)
from meshproof.core.results import NodeVerdict, Results
from meshproof.qualify import planner
from meshproof.qualify.planner import Group, Rules

# A device that miscomputes, is slow or kills its node. A NIC that corrupts or is slow. Then the
# faults that only training shows: of a node, and of its network.
NODE_FAULTS = ("wrong", "slow", "crash", "nic", "slow nic", "subtle", "subtle nic")
LINK_FAULTS = ("cut", "corrupting")
SLOW_NETWORK = "slow network"  # on all its rails, so that only other groups show it; never drawn
MISHAPS = ("unstarted", "evicted")  # no fault of the node's
DEVICE, SPEED = "device::test_matmul[float32]", "device::test_matmul_throughput"
PAIRS, TRAINING = "fabric::test_pairs", "fsdp2_tp::test_mlp_parity[dim17]"
CASES = (DEVICE, SPEED, PAIRS, TRAINING)
SCOPES = {DEVICE: Scope.DEVICE, SPEED: Scope.DEVICE, PAIRS: Scope.LINK}
SIZES = (*range(1, 18), 31, 61, 64, 127, 232, 509, 1021, 4093, 4096)
ASKED = Coverage(launcher="simulation", image="suite:1", profile="standard")

_RANKS = 2  # on each node, of which the first is the bad one
_SECONDS = 10.0
_NEED_A_PEER = ("slow", "nic", "slow nic", "subtle nic")

Streams = dict[int, list[Record]]
Shows = Callable[[int], bool]  # whether a fault shows in a run of this round


@dataclass(frozen=True)
class Fault:
    kind: str
    shows: Shows = lambda _: True
    needs: Callable[[Coverage], bool] = lambda _: True  # of the test, for the fault to show


@dataclass
class Fleet:
    members: Sequence[FleetNode]
    faults: Mapping[str, Fault] = field(default_factory=dict)
    links: Mapping[tuple[str, str], str] = field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()
    cases: tuple[str, ...] = CASES  # as -k would choose them
    asked: Coverage = ASKED
    retest: bool = False
    day: int = 0
    labels: dict[str, Label] | None = None  # on the nodes, if they are to be read and written
    departed: tuple[str, ...] = ()
    reported: tuple[str, ...] = ()  # what the cluster says of its nodes today
    serials: Mapping[str, str] = field(default_factory=dict)  # of each node's first device
    logs: list[RecordSet] = field(default_factory=list)  # of the last `qualify`, the runner's last
    group_runs: list[GroupRun] = field(default_factory=list)

    def qualify(
        self, earlier: Results | None = None, rules: Rules | None = None, duration: float = 0.0
    ) -> Results:
        duration = rules.duration if rules else duration
        asked, before = self.coverage(duration), dict(self.labels or {})
        earlier = earlier and previous.completed(earlier)
        names = dict.fromkeys((*previous.known(earlier), *(each.name for each in self.members)))
        earlier = labels.heeded(earlier, before, names)
        rules = rules or planner.rules_of(settings.FleetSettings(), duration, earlier, None)
        members = tuple(self.members)
        if not any(each.proven for each in members):  # a pool has yet to say which are
            stale = previous.outdated(earlier, asked, self.retest)
            proven = previous.proven(previous.standing(earlier, stale))
            members = tuple(replace(each, proven=each.name in proven) for each in members)
        own: list[Record] = [
            self.started(0, duration),
            QualificationStarted(duration, (), previous.pack(earlier), self.retest),
            NodesDiscovered(members, self.reported, self.departed),
        ]
        self.logs, self.group_runs = [], []
        for number in planner.ROUNDS:
            groups = planner.plan(number, FleetEvidence(members, tuple(self.group_runs)), rules)
            for index, group in enumerate(groups, 1):
                run = job_names.run_of("mp", job_names.of(number, index))
                self.logs.append(
                    log := _record_set(run, _World(self, number, group, rules).streams())
                )
                finished = GroupFinished(run, number, group.nodes, log.record_count(), group.timed)
                own.append(finished)
                self.group_runs.append(GroupRun.of(finished, log))
        self.logs.append(_record_set("mp", {RUNNER: [*own, End()]}))
        results = aggregate_fleet(self.logs[-1], self.group_runs)
        if self.labels is not None:
            ran = {name for group_run in self.group_runs for name in group_run.started}
            self.labels |= labels.due(results, ran, before, self.labels)
        return results

    def coverage(self, duration: float) -> Coverage:
        today = (date(1970, 1, 1) + timedelta(self.day)).isoformat()
        return replace(
            self.asked,
            selection="" if self.cases == CASES else f"-k {' or '.join(self.cases)}",
            seconds=duration,
            waivers=tuple(each.case for each in self.waivers if not has_expired(each, today)),
        )

    def started(self, nodes: int, duration: float) -> RunStarted:
        when, asked = self.day * 86400.0, self.coverage(duration)
        return RunStarted("0", asked.launcher, nodes, when, waivers=self.waivers, coverage=asked)


def _record_set(run: str, streams: Streams) -> RecordSet:
    record_set = RecordSet()
    for writer, records in streams.items():
        for number, record in enumerate(records):
            record_set.add(Entry(run, writer, number, record))
    return record_set


class _World:
    """What one group's nodes print."""

    def __init__(self, fleet: Fleet, number: int, group: Group, rules: Rules) -> None:
        self._names, self._nodes = group.nodes, range(len(group.nodes))
        self._cases, self._serials = fleet.cases, fleet.serials
        started = fleet.started(len(group.nodes), rules.duration if group.timed else 0.0)
        self._asked = started.coverage or ASKED
        self._seconds = max(_SECONDS, rules.duration if group.timed else 0)
        place = {name: node for node, name in enumerate(group.nodes)}
        self._with: dict[str, set[int]] = {
            kind: set() for kind in (*NODE_FAULTS, SLOW_NETWORK, *MISHAPS)
        }
        for node, name in enumerate(group.nodes):
            if (
                (fault := fleet.faults.get(name))
                and fault.shows(number)
                and fault.needs(self._asked)
            ):
                self._with[fault.kind].add(node)
        self._links: dict[str, dict[int, set[int]]] = {kind: {} for kind in LINK_FAULTS}
        for (one, other), kind in fleet.links.items():
            if one in place and other in place:
                self._links[kind].setdefault(place[one], set()).add(place[other])
                self._links[kind].setdefault(place[other], set()).add(place[one])
        self._runner: list[Record] = [started]

    def streams(self) -> Streams:
        count, cut = len(self._names), self._links["cut"]
        hello = NodeStarted("0", "", count, 0, profile=self._asked.profile, image=self._asked.image)
        said: Streams = {n: [replace(hello, node=self._names[n])] for n in self._nodes}
        if unstarted := self._with["unstarted"]:
            late = End(f"{len(unstarted)} of {count} pods had not started after 600 s")
            return {n: said[n] for n in said if n not in unstarted} | {
                RUNNER: [*self._runner, late]
            }
        for node, records in said.items():
            if 0 in cut and node == 0:
                records += [NodesAbsent(tuple(cut[0])), End("some had not reached node 0")]
            elif cut:
                peers = cut.get(node, set()) & {0} if 0 in cut else cut.get(node, set())
                probe = ConnectionProbe({str(peer): "timed out" for peer in peers})
                records += [probe, End("some nodes cannot connect to each other")]
            else:
                records += filter(self._is_chosen, self._run(node))
        self._runner += (NodeExited(n, "was killed", crashed=True) for n in self._with["crash"])
        self._runner += (NodeExited(n, "was evicted", removed=True) for n in self._with["evicted"])
        return said | {RUNNER: [*self._runner, End()]}

    def _is_chosen(self, record: Record) -> bool:
        return not isinstance(record, CaseEnded) or record.case in self._cases

    def _run(self, node: int) -> Iterator[Record]:
        ranks, gone = _ranks_of(node), self._with["crash"] | self._with["evicted"]
        scopes = tuple(SCOPES.get(case, Scope.TRAINING) for case in self._cases)
        yield from (NodeSetup("cuda", _RANKS), Plan(self._cases, scopes=scopes))
        serial = self._serials.get(self._names[node])
        for rank in ranks:
            ready = RankReady(rank, f"cuda:{rank % _RANKS}")
            yield replace(ready, facts={"serial": serial}) if serial and rank == ranks[0] else ready
        if gone:
            yield CaseBegun(DEVICE)
            if node not in gone:
                waiting = Outcome(ranks, RankStatus.UNFINISHED, victim=True)
                yield CaseEnded(DEVICE, 1, (waiting,), cut=AbortReason.LOST)
                yield from (NodeLost(min(gone), 0, "silent"), End("lost a node"))
            return
        yield _ended(DEVICE, ranks, ranks[:1] if node in self._with["wrong"] else (), own=True)
        speeds = [0.4 if node in self._with["slow"] else 1.0] * _RANKS
        readings = (
            Reading(r, {MATMUL: 700 * s}, slow_below=0.75)
            for r, s in zip(ranks, speeds, strict=True)
        )
        yield replace(_ended(SPEED, ranks, ()), measures=Measurements(tuple(readings)))
        yield self._pairs(node)
        sources = ("wrong", "subtle", *(("nic", "subtle nic") if len(self._names) > 1 else ()))
        corrupted = self._links["corrupting"] or any(self._with[kind] for kind in sources)
        yield _ended(TRAINING, ranks, ranks if corrupted else ())
        yield End(repeats=1, seconds=self._seconds)

    def _pairs(self, node: int) -> CaseEnded:
        paths, ranks = [], _ranks_of(node)
        for defect, kind in ((Defect.WRONG, "nic"), (Defect.SLOW, "slow nic")):
            peers = (set(self._nodes) if node in self._with[kind] else self._with[kind]) - {node}
            if defect is Defect.WRONG:
                peers |= self._links["corrupting"].get(node, set())
            if peers:
                paths.append(BadPaths(defect, tuple(sorted(_RANKS * peer for peer in peers))))
        slowed = self._with["slow nic"] | self._with[SLOW_NETWORK]
        slow = node in slowed or slowed == set(self._nodes) - {node}
        figures = {PAIR: 15.0 if slow else 48.0} if len(self._names) > 1 else {}
        measures = Measurements((Reading(ranks[0], figures, paths=tuple(paths)),))
        return replace(_ended(PAIRS, ranks, ranks[:1] if paths else ()), measures=measures)


def _ranks_of(node: int) -> tuple[int, ...]:
    return tuple(range(node * _RANKS, (node + 1) * _RANKS))


def _ended(case: str, ranks: tuple[int, ...], bad: tuple[int, ...], own: bool = False) -> CaseEnded:
    good = tuple(rank for rank in ranks if rank not in bad)
    outcomes = (Outcome(good, RankStatus.PASSED), Outcome(bad, RankStatus.FAILED, "wrong", own=own))
    return CaseEnded(case, 1, tuple(outcome for outcome in outcomes if outcome.ranks))


def members(count: int) -> list[FleetNode]:
    return [FleetNode(f"n{number}") for number in range(count)]


@dataclass(frozen=True)
class Drawn:
    fleet: Fleet
    steady: set[str]
    intermittent: set[str]


def draw(count: int, seed: int, hostile: bool) -> Drawn:
    """Up to 10% of the nodes are bad, and in half of the fleets just that many.

    A hostile fleet also has intermittent faults, bad links, lost pods, racks and two models."""
    dice = random.Random(f"{count} {seed} {hostile}")
    nodes = members(count)
    most = max(count // 10, int(hostile))
    bad = [each.name for each in dice.sample(nodes, dice.choice([most, dice.randint(0, most)]))]
    faults = {name: Fault(dice.choice(NODE_FAULTS)) for name in bad}
    if not hostile:
        return Drawn(Fleet(nodes, faults), set(bad), set())
    rack, other_model = dice.choice([1, 3, 8, 18, count]), dice.choice([0, 0, count // 3])
    nodes = [
        replace(each, domain=f"rack{n // rack}", kind="b" if n < other_model else "a")
        for n, each in enumerate(nodes)
    ]
    chance = dice.choice([0.1, 0.5, 0.9])
    flaky = set(bad[: dice.randint(0, len(bad))])
    faults |= {name: replace(faults[name], shows=_by_chance(dice, chance)) for name in flaky}
    for lost in dice.sample(nodes, dice.choice([0, 0, 1 + count // 100])):
        faults.setdefault(lost.name, Fault(dice.choice(MISHAPS), _by_chance(dice, 0.5)))
    links: dict[tuple[str, str], str] = {}
    ends: Counter[int] = Counter()
    for _ in range(dice.randint(0, most + 1) if count > 1 else 0):
        one = dice.randrange(count)
        other = (one + dice.choice([1, dice.randrange(1, count)])) % count  # often in its group
        ends.update((one, other))
        if ends[one] < 3 > ends[other]:  # a node with more bad links than that is itself bad
            links[nodes[one].name, nodes[other].name] = dice.choice(LINK_FAULTS)
    return Drawn(Fleet(nodes, faults, links), set(bad) - flaky, flaky)


def _by_chance(dice: random.Random, chance: float) -> Shows:
    return lambda _: dice.random() < chance


def score(drawn: Drawn) -> Counter[str]:
    results = drawn.fleet.qualify()
    counts = Counter({"fleets": 1, "over three rounds": int(results.rounds > 3)})
    for node in results.nodes:
        truth = "intermittent" if node.name in drawn.intermittent else "healthy"
        if node.name in drawn.steady:
            # With no peer, nothing can judge its network or its speed, and its verdict says so.
            unseen = drawn.fleet.faults[node.name].kind in _NEED_A_PEER and node.caveat == ALONE
            truth = "bad network or speed, and no peer" if unseen else "steadily bad"
        counts.update([truth, f"{truth}: {node.verdict.value}"])
    return counts


def catch_rate(kind: str, chance: float, fleets: int, count: int = 64) -> tuple[float, float]:
    """The share of fleets whose one intermittent node does not qualify, and where it is failed."""
    verdicts: Counter[NodeVerdict] = Counter()
    for seed in range(fleets):
        dice, nodes = random.Random(f"{kind} {chance} {seed}"), members(count)
        bad = dice.randrange(count)
        fleet = Fleet(nodes, {nodes[bad].name: Fault(kind, _by_chance(dice, chance))})
        verdicts[fleet.qualify().nodes[bad].verdict] += 1
    return 1 - verdicts[NodeVerdict.QUALIFIED] / fleets, verdicts[NodeVerdict.FAILED] / fleets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40, help="per size; fewer for large fleets")
    parser.add_argument("--fleets", type=int, default=100, help="for each catch rate")
    options = parser.parse_args()
    for hostile, title in ((False, "steady node faults, from 16 nodes"), (True, "all faults")):
        counts: Counter[str] = Counter()
        for count in (count for count in SIZES if hostile or count >= 16):
            for seed in range(min(options.seeds, max(2, 64 * options.seeds // count))):
                counts.update(score(draw(count, seed, hostile)))
        print(f"{title}:", *(f"  {counts[key]:>7}  {key}" for key in sorted(counts)), sep="\n")
    print("one intermittent node of 64: not qualified (failed), by its chance to show in a run")
    for kind in ("wrong", "nic", "subtle") if options.fleets else ():
        rates = {p: catch_rate(kind, p, options.fleets) for p in (0.1, 0.5, 0.9)}
        print(f"  {kind:<7}", *(f"{p:.0%}: {a:.0%} ({b:.0%})" for p, (a, b) in rates.items()))


if __name__ == "__main__":
    main()

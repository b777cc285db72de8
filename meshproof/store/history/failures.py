"""The failures of nodes and of devices, which stay open until a test has cleared them.

A run closes one in two ways alone. Either it knew of the failure and found it cleared, as `qualify`
does. Or it began after the failing run had ended, and its pass meets the same rule.
"""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from meshproof.analysis.device_identity import Identity, holds, identity_of
from meshproof.analysis.fleet import clearing, previous
from meshproof.analysis.fleet.devices import as_inherited, found_faulty, has_waived
from meshproof.analysis.fleet.speeds import SpeedBaseline
from meshproof.analysis.history.standing import NodeFailure
from meshproof.core.coverage import ANY_PASS_CLEARS, Coverage, OpenFailure
from meshproof.core.grouping import grouped
from meshproof.core.results import EarlierVerdict, FaultyDevice, Node, NodeVerdict, Rank, Results
from meshproof.store.history import nodes
from meshproof.store.history.database import Database, dumped, inserted, loaded
from meshproof.store.history.devices import Devices


@dataclass(frozen=True)
class _Open:
    id: int
    node: str
    device: int | None
    found: EarlierVerdict
    ended: str
    failure: OpenFailure


@dataclass(frozen=True)
class _StoredPass:
    run: int
    started: str
    nodes: frozenset[str]
    ranks: Mapping[str, Sequence[Rank]]
    checks: frozenset[str]
    reached: Coverage
    waived_metrics: frozenset[str] = frozenset()

    def coverage_of(self, name: str) -> Coverage:
        return self.reached


def _open(database: Database) -> list[_Open]:
    rows = database.execute(
        "SELECT id, node, device, run, verdict, why, tested, ended, failure FROM failures"
        " WHERE closed IS NULL ORDER BY id"
    )
    return [
        _Open(
            *(number, node, device, EarlierVerdict(run, NodeVerdict(verdict), why, tested)),
            *(ended, loaded(OpenFailure, failure)),
        )
        for number, node, device, run, verdict, why, tested, ended, failure in rows
    ]


def still_open(database: Database) -> tuple[list[NodeFailure], list[FaultyDevice]]:
    every, names = _open(database), Devices(database).identities
    return (
        [NodeFailure(each.node, each.found, each.failure) for each in every if not each.device],
        [
            FaultyDevice(name.serial, name.uuid, each.found, each.failure)
            for each in every
            if each.device and (name := names[each.device])
        ],
    )


def forget(database: Database, node: str, ranks: Sequence[Rank]) -> None:
    """Those of the node, and of the devices that it was last seen with."""
    devices = Devices(database)
    held = [(node, devices.find(identity_of(rank))) for rank in ranks] or [(node, None)]
    statement = "UPDATE failures SET closed = 0 WHERE closed IS NULL AND (node = ? OR device = ?)"
    database.executemany(statement, held)


class Update:
    """What one run opens and closes. Its nodes must have been stored."""

    def __init__(
        self,
        database: Database,
        run: int,
        results: Results,
        ranks: Mapping[str, Sequence[Rank]],
        devices: Devices,
    ) -> None:
        self._database, self._run, self._results = database, run, results
        self._ranks, self._devices = ranks, devices
        self._before = grouped(((each.node, each.device), each) for each in _open(database))

    def apply(self, ended: str, now: str) -> None:
        results, completed = self._results, []
        for node in (*results.nodes, *results.departed):
            self._close_known(node)
            found = node.carried_from or previous.as_earlier(node)
            if not node.run:
                found = EarlierVerdict(results.run, node.verdict, node.why, results.started)
            is_new = previous.is_fresh(node, results)
            completed.append(replace(node, open_failures=tuple(self._failures_of(node))))
            for failure in completed[-1].open_failures:
                self._add(node.name, None, found, failure, ended if is_new else "")
        own = list(found_faulty(replace(results, nodes=tuple(completed))))
        for each in dict.fromkeys((*own, *results.faulty_devices)):
            device = self._devices.add(Identity(each.serial, each.uuid))
            self._add("", device, each.found, each.failure, ended if each in own else "")
        self._inherit()
        self._close_covered(now)

    def _inherit(self) -> None:
        """A node keeps the failure of a device that it was given, as a later run may not use it."""
        every, results = _open(self._database), self._results
        held = {(each.node, each.failure) for each in every}
        measured = [node for node in results.nodes if nodes.was_measured(node, results)]
        for each in every:
            if not each.device or results.started < each.ended:
                continue
            identity = self._devices.identities[each.device]
            found = as_inherited(
                FaultyDevice(identity.serial, identity.uuid, each.found, each.failure)
            )
            for node in (n for n in measured if holds(self._ranks.get(n.name, ()), identity)):
                if not ((node.name, each.failure) in held or has_waived(node, each.failure)):
                    self._insert(node.name, None, found, each.failure, each.ended)

    def _failures_of(self, node: Node) -> list[OpenFailure]:
        failures = list(node.open_failures)
        if node.verdict.is_bad and previous.is_fresh(node, self._results):
            # Now, since a later short test will replace the ranks that show what was slow.
            failures += clearing.of_speeds(failures, self._ranks.get(node.name, ()), self._baseline)
        return failures or [ANY_PASS_CLEARS] * node.verdict.is_bad

    def _add(
        self, node: str, device: int | None, found: EarlierVerdict, failure: OpenFailure, ended: str
    ) -> None:
        """`ended` is empty if the run only carries the failure over."""
        alike = [each for each in self._before[node, device] if each.failure == failure]
        if not ended and (alike or self._was_stored(node, device, found, failure)):
            return
        if found.verdict.is_bad:
            self._close(*(each for each in alike if each.ended <= ended))
        else:  # it is waived now
            self._close(*(each for each in alike if each.ended <= found.tested))
        self._insert(node, device, found, failure, ended or found.tested or self._results.started)

    def _insert(
        self, node: str, device: int | None, found: EarlierVerdict, failure: OpenFailure, ended: str
    ) -> None:
        row = {"node": node, "device": device, "failure": dumped(failure), "run": found.run}
        row |= {"tested": found.tested, "verdict": found.verdict.value, "why": found.why}
        inserted(self._database, "failures", **row, ended=ended)

    def _was_stored(
        self, node: str, device: int | None, found: EarlierVerdict, failure: OpenFailure
    ) -> bool:
        rows = self._database.execute(
            "SELECT failure FROM failures"
            " WHERE run = ? AND tested = ? AND node = ? AND device IS ?",
            (found.run, found.tested, node, device),
        )
        return any(loaded(OpenFailure, text) == failure for (text,) in rows)

    def _close_known(self, node: Node) -> None:
        ranks = self._ranks.get(node.name, ())
        if not node.history or not nodes.took_part(node, self._results, ranks):
            return
        knew = {(each.run, each.tested, each.verdict) for each in node.history}
        against = list(self._before[node.name, None])
        if node.verdict is NodeVerdict.QUALIFIED:
            for device in set(filter(None, nodes.numbers_of(ranks, self._devices))):
                against += self._before.get(("", device), ())
        for each in against:
            known = (each.found.run, each.found.tested, each.found.verdict) in knew
            if each.device:
                stays = clearing.is_excused(each.failure, node.open_failures)
            else:  # a node that has qualified with the failure has a waiver, and gives it anew
                waived = node.verdict is NodeVerdict.QUALIFIED
                stays = not waived and each.failure in node.open_failures
            if known and not stays:
                self._close(each)

    def _close_covered(self, now: str) -> None:
        """By each node's latest pass, which for results that come late is not this run's."""
        for each in self._after:
            for name in [each.node] if each.node else self._holders(each):
                passed = self._pass_of(name)
                if not (passed and each.ended <= passed.started <= now):
                    continue
                if not clearing.lack(name, each.failure, [passed], self._baseline):
                    self._close(each, by=passed.run)

    def _holders(self, failure: _Open) -> Iterator[str]:
        identity = self._devices.identities[failure.device or 0]
        statement = "SELECT name, ranks FROM nodes WHERE instr(ranks, ?) OR instr(ranks, ?)"
        names = [json.dumps(name)[1:] for name in identity.names]
        for name, ranks in self._database.execute(statement, (names[0], names[-1])).fetchall():
            if holds(nodes.ranks_in(ranks), identity):
                yield name

    def _pass_of(self, name: str) -> _StoredPass | None:
        row = self._database.execute(
            "SELECT runs.id, started, worlds, ranks, checks, reached"
            " FROM nodes JOIN runs ON runs.id = passed WHERE nodes.name = ?",
            (name,),
        ).fetchone()
        if not row:
            return None
        run, started, worlds, ranks, checks, reached = row
        met = frozenset(each for world in json.loads(worlds) if name in world for each in world)
        waived = {
            check
            for each in self._after
            if (each.node, each.found.tested) == (name, started)
            for check in each.failure.checks
        }
        return _StoredPass(
            *(run, started, met, {name: nodes.ranks_in(ranks)}),
            *(frozenset(json.loads(checks)) - waived, loaded(Coverage, reached)),
        )

    @functools.cached_property
    def _after(self) -> list[_Open]:
        """Once this run's own have been added."""
        return _open(self._database)

    @functools.cached_property
    def _baseline(self) -> SpeedBaseline:
        against = {each.node for each in _open(self._database) if each.found.verdict.is_bad}
        latest = nodes.latest(self._database)
        sound = (e for e in latest if e.node.name not in against and not e.node.verdict.is_bad)
        return SpeedBaseline(rank for each in sound for rank in each.ranks)

    def _close(self, *failures: _Open, by: int = 0) -> None:
        statement = "UPDATE failures SET closed = ? WHERE id = ?"
        self._database.executemany(statement, [(by or self._run, each.id) for each in failures])

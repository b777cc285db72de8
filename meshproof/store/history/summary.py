"""Reads what `meshproof history` shows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from meshproof.analysis.history import overview
from meshproof.analysis.history.overview import (
    LEAST_OFFENCES,
    NodeRun,
    NodeSummary,
    Offender,
    Overview,
    Swap,
    Trends,
)
from meshproof.core.measurements import OF_THE_DEVICE
from meshproof.core.results import NodeVerdict
from meshproof.store.history import findings, nodes
from meshproof.store.history.database import Database
from meshproof.store.history.reading import Reader

_IS_BAD = f"verdicts.verdict IN {tuple(each.value for each in NodeVerdict if each.is_bad)}"
_VERDICTS = "verdicts JOIN runs ON runs.id = run"
_RECENT_RUNS = 60
_MOST_PLOTTED = 12  # drifts


class Summary:
    def __init__(self, database: Database, node: str | None) -> None:
        self._database, self._node, self._reader = database, node, Reader(database)
        if node is not None:
            nodes.require(database, node)
        self._inventories = {
            number: (name, json.loads(devices))
            for number, name, devices in database.execute("SELECT * FROM inventories ORDER BY id")
        }

    def overview(self) -> Overview:
        summaries, node = list(self._nodes()), self._node
        offenders = (*self._nodes_at_fault(summaries), *self._devices_at_fault())
        whole = Overview(
            tuple(summaries),
            tuple(sorted(offenders, key=lambda each: (-each.failures, not each.serial))),
            tuple(sorted(self._swaps(), key=lambda each: each.seen, reverse=True)),
            tuple(self._reader.drifts),
        )
        if node is None:
            return whole
        return replace(
            whole,
            nodes=tuple(each for each in whole.nodes if each.name == node),
            offenders=tuple(each for each in whole.offenders if node in each.nodes),
            swaps=tuple(each for each in whole.swaps if each.node == node),
            drifts=tuple(each for each in whole.drifts if each.node == node),
            runs=tuple(self._runs(node)),
        )

    def trends(self) -> Trends:
        reader, node = self._reader, self._node
        if node is None:
            drifts = reader.drifts[:_MOST_PLOTTED]
            wanted = {(each.node, each.local_rank, each.metric) for each in drifts}
            every = reader.figures.whole({each.node for each in drifts})
            series = [each for each in every if each[:3] in wanted]
        else:
            series = reader.figures.whole({node})
        named = [(reader.part(each.node, each.local_rank), each) for each in series]
        return Trends(self._recent(), named, self._medians() if node is None else {})

    def _nodes(self) -> Iterator[NodeSummary]:
        rows = self._database.execute(
            f"SELECT node, count(*), sum({_IS_BAD}), max(started) FROM {_VERDICTS} GROUP BY node"
        )
        counts, tested = {name: rest for name, *rest in rows}, nodes.last_tested(self._database)
        told = findings.of_verdicts(self._database)
        for node in self._reader.standing.nodes:
            runs, failures, last = counts.get(node.name, (0, 0, ""))
            when = node.tested or last or tested.get(node.name, "")
            why = "" if node.verdict is NodeVerdict.QUALIFIED else (node.carried_from or node).why
            why = told.get((node.name, node.run, node.tested), why)
            yield NodeSummary(node.name, node.verdict, when, runs, failures, why, max(last, when))

    def _nodes_at_fault(self, summaries: list[NodeSummary]) -> Iterator[Offender]:
        statement = f"SELECT node, max(started) FROM {_VERDICTS} WHERE {_IS_BAD} GROUP BY node"
        last = dict(self._database.execute(statement))
        for each in summaries:
            if each.failures >= LEAST_OFFENCES:
                yield Offender("", (each.name,), each.failures, last[each.name])

    def _devices_at_fault(self) -> Iterator[Offender]:
        for device, count, last in self._database.execute(
            "SELECT device, count(DISTINCT run || tested) AS n, max(tested) FROM failures"
            " WHERE device IS NOT NULL GROUP BY device HAVING n >= ?",
            (LEAST_OFFENCES,),
        ):
            holders = (name for name, held in self._inventories.values() if device in held)
            yield Offender(self._name(device), tuple(dict.fromkeys(holders)), count, last)

    def _name(self, device: int) -> str:
        return self._reader.devices.identities[device].names[0]

    def _swaps(self) -> Iterator[Swap]:
        held = {
            number: frozenset(map(self._name, devices))
            for number, (_, devices) in self._inventories.items()
        }
        seen = defaultdict(list)
        for node, started, inventory in self._database.execute(
            f"SELECT node, started, inventory FROM {_VERDICTS} WHERE inventory IS NOT NULL"
            " AND node IN (SELECT node FROM inventories GROUP BY node HAVING count(*) > 1)"
        ):
            seen[node].append((started, held[inventory]))
        for node, each in seen.items():
            yield from overview.swaps(node, each)

    def _runs(self, node: str) -> Iterator[NodeRun]:
        told_in = defaultdict(list)
        statement = "SELECT run, finding FROM findings WHERE node = ?"
        for run, finding in self._database.execute(statement, (node,)):
            told_in[run].append(finding)
        for run, name, started, verdict, why in self._database.execute(
            f"SELECT run, name, started, verdicts.verdict, why FROM {_VERDICTS} WHERE node = ?"
            " ORDER BY started DESC, run DESC",
            (node,),
        ):
            told = told_in[run] or filter(None, [why])
            yield NodeRun(name, started, NodeVerdict(verdict), tuple(told))

    def _recent(self) -> dict[str, list[tuple[str, NodeVerdict]]]:
        verdicts, found = {each.value: each for each in NodeVerdict}, defaultdict(list)
        for node, started, verdict in self._database.execute(
            "SELECT node, started, verdicts.verdict"
            " FROM (SELECT id, started FROM runs ORDER BY started DESC LIMIT ?)"
            " JOIN verdicts ON run = id ORDER BY started",
            (_RECENT_RUNS,),
        ):
            found[node].append((started, verdicts[verdict]))
        return dict(found)

    def _medians(self) -> dict[tuple[str, str], list[tuple[str, float]]]:
        found = defaultdict(list)
        for work, started, medians in self._database.execute(
            "SELECT json, started, medians FROM peers JOIN runs ON runs.id = run"
            " JOIN settings ON settings.id = work ORDER BY started"
        ):
            kind = ", ".join(filter(None, map(json.loads(work).get, ("model", "profile"))))
            for metric, value in json.loads(medians).items():
                if metric in OF_THE_DEVICE:
                    found[metric, kind].append((started, value))
        return dict(found)

"""The ranks' figures: a row of numbers for each node and run, which keeps the file small."""

import json
import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime

from meshproof.analysis.history.drift import (
    OF_ITS_SLOT,
    WINDOW,
    Level,
    Series,
    peers_of,
)
from meshproof.core.coverage import Coverage
from meshproof.core.measurements import OF_THE_DEVICE, SHARED_DEVICE
from meshproof.core.results import Rank, Results
from meshproof.core.stragglers import typical
from meshproof.store.history.database import Database, dumped, id_of, inserted
from meshproof.store.history.devices import Devices
from meshproof.store.history.nodes import numbers_of

_SOFTWARE = ("torch", "driver", "runtime", "backend", "nccl", "transport", "matmul_precision")
_SMALLEST, _LARGEST = 1e-30, 1e30  # that a float32 holds with room to spare
_ROWS = "SELECT started, peers, numbers FROM figures WHERE layout = ? ORDER BY started"

_Column = tuple[int, int | None, str]  # a local rank, its device and a metric
_Row = dict[_Column, float]
_Peers = Mapping[int, tuple[int, Mapping[str, float]]]  # their conditions and medians, by id


def add(
    database: Database,
    run: int,
    results: Results,
    measured: Mapping[str, Sequence[Rank]],
    devices: Devices,
) -> None:
    alike: dict[tuple[str, int, tuple[str | None, ...]], dict[str, _Row]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for name, ranks in measured.items():
        for local, (rank, device) in enumerate(zip(ranks, numbers_of(ranks, devices), strict=True)):
            usable = {m: v for m, v in sorted(rank.figures.items()) if _SMALLEST < v < _LARGEST}
            if usable and SHARED_DEVICE not in rank.facts:
                software = (rank.image_digest, *map(rank.facts.get, _SOFTWARE))
                row = alike[rank.facts.get("device_name", ""), len(ranks), software][name]
                row.update({(local, device, metric): value for metric, value in usable.items()})
    asked = results.coverage or Coverage()
    for (model, count, software), rows in alike.items():
        sizes = {"profile": results.profile, "max_bytes": asked.max_bytes or 0}
        work = {"model": model, "ranks_per_node": count, **sizes}
        # A rank keeps its worst figure, which is the lower the longer the test.
        length = {"repeats": asked.repeats, "seconds": asked.seconds}
        conditions = {"software": software, "variables": asked.variables or (), **length}
        _add_alike(database, run, results.started, work, conditions, rows)


def _add_alike(
    database: Database,
    run: int,
    started: str,
    work: object,
    conditions: object,
    rows: Mapping[str, _Row],
) -> None:
    values = defaultdict(list)
    for row in rows.values():
        for (_, _, metric), value in row.items():
            values[metric].append(value)
    medians = {metric: typical(each) for metric, each in values.items()}
    work, conditions = (id_of(database, "settings", json=dumped(e)) for e in (work, conditions))
    level = {"nodes": len(rows), "medians": dumped(medians)}
    peers = inserted(database, "peers", run=run, work=work, conditions=conditions, **level)
    for name, row in rows.items():
        layout = id_of(database, "layouts", node=name, work=work, columns=dumped(list(row)))
        numbers = struct.pack(f"<{len(row)}f", *row.values())
        inserted(database, "figures", layout=layout, started=started, peers=peers, numbers=numbers)


def _peers(database: Database) -> _Peers:
    alike: dict[tuple[int, int], dict[int, Level]] = defaultdict(dict)
    for number, work, conditions, started, nodes, medians in database.execute(
        "SELECT peers.id, work, conditions, started, nodes, medians"
        " FROM peers JOIN runs ON runs.id = run"
    ):
        time = datetime.fromisoformat(started).timestamp()
        alike[work, conditions][number] = Level(time, nodes, json.loads(medians))
    return {
        number: (conditions, medians)
        for (_, conditions), levels in alike.items()
        for number, medians in zip(levels, peers_of(list(levels.values())), strict=True)
    }


class Figures:
    """The series of the devices that are in the nodes now."""

    def __init__(self, database: Database, places: Mapping[str, Sequence[int | None]]) -> None:
        """`places` has the device of each of a node's ranks."""
        self._database, self._places, self._peers = database, places, _peers(database)
        statement = "SELECT id, node, work, columns FROM layouts"
        self._layouts = [(*row, json.loads(text)) for *row, text in database.execute(statement)]
        self._place_of: dict[tuple[int, int], tuple[str, int]] = {}
        for name, devices in places.items():
            for local, key in enumerate(_numbered(dict(enumerate(devices))).values()):
                self._place_of |= {key: (name, local)} if key else {}

    def ends(self) -> list[Series]:
        """With only the first and the last readings, so that the cost does not grow with time."""
        return self._series(None)

    def whole(self, nodes: Collection[str]) -> list[Series]:
        return self._series(nodes) if nodes else []

    def _series(self, only: Collection[str] | None) -> list[Series]:
        found: dict[tuple[str, int, str, int], Series] = {}
        for layout, node, work, columns in self._layouts:
            if not (wanted := list(self._wanted(node, columns, only))):
                continue
            times, groups, numbers = zip(*self._rows(layout, whole=only is not None), strict=True)
            conditions, medians = zip(*(self._peers[group] for group in groups), strict=True)
            peers = {m: [each[m] for each in medians] for m in {column[-1] for column in wanted}}
            values = struct.unpack(f"<{len(columns) * len(times)}f", b"".join(numbers))
            for column, name, local, metric in wanted:
                key, own = (name, local, metric, work), values[column :: len(columns)]
                series = Series(*key, times, conditions, own, peers[metric])
                found[key] = found[key].joined(series) if key in found else series
        return list(found.values())

    def _wanted(
        self, node: str, columns: Sequence[_Column], only: Collection[str] | None
    ) -> Iterator[tuple[int, str, int, str]]:
        """Each column that is of a device in use, with where that is now."""
        now, keys = self._places.get(node, ()), _numbered({c[0]: c[1] for c in columns})
        for column, (local, _, metric) in enumerate(columns):
            if key := keys[local]:
                place = self._place_of.get(key)
            else:
                place = (node, local) if local < len(now) and not now[local] else None
            if not place or (only is not None and place[0] not in only):
                continue
            if metric in OF_THE_DEVICE or (metric in OF_ITS_SLOT and place == (node, local)):
                yield column, *place, metric

    def _rows(self, layout: int, whole: bool) -> list[tuple[str, int, bytes]]:
        if whole:
            return self._database.execute(_ROWS, (layout,)).fetchall()
        first, last = (
            self._database.execute(f"{_ROWS} {order} LIMIT {WINDOW}", (layout,)).fetchall()
            for order in ("ASC", "DESC")
        )
        return first + [row for row in reversed(last) if row not in first]


def _numbered(devices: Mapping[int, int | None]) -> dict[int, tuple[int, int] | None]:
    """Two GPUs of one board have one serial, and so do the parts of a divided GPU."""
    seen: Counter[int] = Counter()
    keys: dict[int, tuple[int, int] | None] = {}
    for local, device in devices.items():
        keys[local] = (device, seen[device]) if device else None
        seen[device or 0] += 1
    return keys

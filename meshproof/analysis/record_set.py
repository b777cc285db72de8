"""The records of one run, whatever the order and however often they arrive."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from meshproof import __version__
from meshproof.core.records import (
    PROTOCOL,
    RUNNER,
    DamagedRecord,
    End,
    Entry,
    NodePlaced,
    NodeSetup,
    NodeStarted,
    OtherProtocol,
    Record,
    RunStarted,
    decode,
)

R = TypeVar("R", bound=Record)

_MOST_NODES = 100_000  # a count beyond this is no cluster, and must not size anything


class RecordSet:
    def __init__(self) -> None:
        self.run = ""
        self.unreadable = ""  # set if the image speaks another protocol
        self.damage: dict[str, None] = {}  # an ordered set
        self._nodes = 0
        self._numbered: dict[int, dict[int, Record | None]] = defaultdict(dict)
        self._by_kind: dict[type, dict[int, dict[int, Record]]] = defaultdict(dict)

    def read(self, line: str) -> Entry | None:
        """Take in a line of output. Returns its record if that is new."""
        try:
            entry = decode(line)
        except OtherProtocol as error:
            self.unreadable = self.unreadable or (
                f"{error}, and this runner (meshproof {__version__}) reads protocol {PROTOCOL}. "
                "Use a runner and an image of one version."
            )
            return None
        except DamagedRecord as error:
            self.damage[str(error)] = None
            return None
        return entry if entry and self.add(entry) else None

    def record_count(self) -> int:
        return sum(map(len, self._numbered.values()))

    def add(self, entry: Entry) -> bool:
        """Whether the record is new."""
        self.run = self.run or entry.run
        if entry.run != self.run:
            self.damage[f"the records of two runs are mixed: {self.run} and {entry.run}"] = None
            return False
        numbered = self._numbered[entry.writer]
        if entry.number in numbered:
            if numbered[entry.number] != entry.record:
                self.damage["two different records have one number: are two runs mixed?"] = None
            return False
        numbered[entry.number] = entry.record
        said = entry.record.nodes if isinstance(entry.record, NodeStarted | RunStarted) else 0
        self._nodes = max(self._nodes, said, entry.writer + 1)
        if entry.record is not None:
            of_kind = self._by_kind[type(entry.record)]
            of_kind.setdefault(entry.writer, {})[entry.number] = entry.record
        return True

    @contextlib.contextmanager
    def supposing(self, entry: Entry) -> Iterator[None]:
        """Adds a record for as long as the `with` block lasts."""
        self.add(entry)
        try:
            yield
        finally:
            del self._numbered[entry.writer][entry.number]
            of_kind = self._by_kind[type(entry.record)]
            del of_kind[entry.writer][entry.number]
            if not of_kind[entry.writer]:
                del of_kind[entry.writer]

    def of(self, kind: type[R], writer: int) -> list[R]:
        records = self._by_kind[kind].get(writer, {})
        return [record for _, record in sorted(records.items()) if isinstance(record, kind)]

    def first(self, kind: type[R], writer: int) -> R | None:
        return next(iter(self.of(kind, writer)), None)

    def every(self, kind: type[R]) -> Iterator[tuple[int, R]]:
        """Each record of a kind, with its writer."""
        for writer in sorted(self._by_kind[kind]):
            for record in self.of(kind, writer):
                yield writer, record

    def any(self, kind: type[R]) -> R | None:
        return next((record for _, record in self.every(kind)), None)

    def heard_from(self, writer: int) -> bool:
        return bool(self._numbered.get(writer))

    def ended(self, writer: int) -> bool:
        return writer in self._by_kind[End]

    def missing(self, writer: int) -> int:
        """How many records are missing before the writer's last."""
        numbered = self._numbered.get(writer, {})
        return max(numbered, default=-1) + 1 - len(numbered)

    def node_count(self) -> int:
        """The most nodes that any record speaks of."""
        return min(self._nodes, _MOST_NODES)

    def ranks_per_node(self) -> int:
        setup = self.any(NodeSetup)
        return max(1, setup.ranks_per_node) if setup else 1

    def known_names(self) -> dict[int, str]:
        """The names that the nodes or their launcher gave, by node rank."""
        names = {placed.node: placed.name for placed in self.of(NodePlaced, RUNNER) if placed.name}
        return names | {writer: started.node for writer, started in self.every(NodeStarted)}

    def node_names(self) -> list[str]:
        names = self.known_names()
        return [names.get(node, f"node rank {node}") for node in range(self.node_count())]

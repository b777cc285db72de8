"""What a history says, all from one transaction."""

from dataclasses import replace
from functools import cached_property

from meshproof.analysis.device_identity import identity_of
from meshproof.analysis.device_names import name_on_node
from meshproof.analysis.history import drift
from meshproof.analysis.history.standing import standing
from meshproof.core.device_marks import mark_of
from meshproof.core.drift import Drift
from meshproof.core.results import Results
from meshproof.core.stragglers import rounded
from meshproof.store.history import failures, findings, nodes
from meshproof.store.history.database import Database
from meshproof.store.history.devices import Devices
from meshproof.store.history.figures import Figures


class Reader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._latest = {each.node.name: each for each in nodes.latest(database)}

    @cached_property
    def standing(self) -> Results:
        found = standing(list(self._latest.values()), *failures.still_open(self._database))
        return replace(found, suspects=tuple(findings.suspects(self._database, found)))

    @cached_property
    def devices(self) -> Devices:
        return Devices(self._database)

    @cached_property
    def figures(self) -> Figures:
        # A device that two nodes were last seen with is in the later one.
        in_time = sorted(self._latest.items(), key=lambda item: item[1].seen)
        places = {n: [self.devices.find(identity_of(r)) for r in e.ranks] for n, e in in_time}
        return Figures(self._database, places)

    @cached_property
    def drifts(self) -> list[Drift]:
        found = (self._drift(*each) for each in drift.drifting(self.figures.ends()))
        return sorted(found, key=lambda each: -each.loss)

    def part(self, node: str, local_rank: int) -> str:
        return name_on_node(self._latest[node].ranks[local_rank], local_rank)

    def _drift(self, series: drift.Series, loss: float) -> Drift:
        node, local_rank = series.node, series.local_rank
        serial = mark_of(self._latest[node].ranks[local_rank].facts)
        before, now = map(rounded, drift.ends(series.values))
        return Drift(
            *(node, local_rank, self.part(node, local_rank), serial, series.metric),
            *(round(loss, 3), before, now, series.times[0]),
        )

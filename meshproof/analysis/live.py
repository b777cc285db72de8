"""Each case's status as soon as all nodes have recorded it, while the run goes on."""

from collections import defaultdict

from meshproof.analysis import waivers
from meshproof.analysis.cases import judge
from meshproof.analysis.record_set import RecordSet
from meshproof.core import times
from meshproof.core.records import RUNNER, CaseEnded, Entry, RunStarted
from meshproof.core.results import Case


class LiveCases:
    def __init__(self) -> None:
        self._parts: dict[tuple[str, int], list[CaseEnded]] = defaultdict(list)

    def completed_by(self, entry: Entry, record_set: RecordSet) -> Case | None:
        if not isinstance(part := entry.record, CaseEnded):
            return None
        self._parts[part.case, part.repeat].append(part)
        if len(self._parts[part.case, part.repeat]) < record_set.node_count():
            return None
        parts = self._parts.pop((part.case, part.repeat))
        case = judge(part.case, parts, len(parts) * record_set.ranks_per_node())
        if launched := record_set.first(RunStarted, RUNNER):
            return waivers.waive(case, launched.waivers, times.day(launched.started))
        return case

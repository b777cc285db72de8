"""The ranks, cases and measurements of many runs as those of one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.analysis.rerun import rerun_command
from meshproof.core.measurements import Curve
from meshproof.core.results import Case, Rank, Results, Status, Sweep
from meshproof.core.text import counted, name_ranks, one_line, some_of

# Of a case's statuses in several runs, the first of these is the fleet's.
_GRAVEST_FIRST = (
    *(Status.FAILED, Status.ERROR, Status.KNOWN, Status.PASSED, Status.SKIPPED, Status.NOT_RUN),
)


class FleetRanks:
    """Every device once, numbered through the fleet. Each world had numbered its own from 0."""

    def __init__(
        self, names: Sequence[str], group_runs: Sequence[GroupRun], previous: Results | None
    ) -> None:
        own: dict[str, list[Rank]] = {}
        settled: set[str] = set()  # later figures must not hide those that a node failed with
        for group_run in group_runs:
            for name, ranks in ranks_by_node(group_run.results).items():
                if name not in settled:
                    earlier = dict(enumerate(own.get(name, ())))
                    own[name] = [_over(earlier.get(n), rank) for n, rank in enumerate(ranks)]
                    own[name] += list(earlier.values())[len(ranks) :]
            settled.update(group_run.failed_nodes.keys() & own.keys())
        own = (ranks_by_node(previous) if previous else {}) | own
        self.ranks: list[Rank] = []
        self._of_node: dict[str, range] = {}
        for name in names:
            first = len(self.ranks)
            self.ranks += (replace(r, rank=n) for n, r in enumerate(own.get(name, ()), first))
            self._of_node[name] = range(first, len(self.ranks))

    def renumbering(self, results: Results) -> dict[int, int]:
        """From the numbers of one run's ranks to the fleet's."""
        return {
            rank.rank: number
            for name, ranks in ranks_by_node(results).items()
            for rank, number in zip(ranks, self._of_node.get(name, ()), strict=False)
        }


def renumbered(ranks: Iterable[int], numbers: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(sorted({numbers[rank] for rank in ranks if rank in numbers}))


def ranks_by_node(results: Results) -> dict[str, list[Rank]]:
    found = defaultdict(list)
    for rank in results.ranks:
        found[rank.node].append(rank)
    return dict(found)


def _over(earlier: Rank | None, later: Rank) -> Rank:
    if not earlier:
        return later
    return replace(
        later, facts=earlier.facts | later.facts, figures=earlier.figures | later.figures
    )


def cases(group_runs: Sequence[GroupRun], ranks: FleetRanks) -> Iterator[Case]:
    """One for each id, however many groups ran it."""
    by_id: dict[str, list[tuple[GroupRun, Case]]] = defaultdict(list)
    numbers = {t: ranks.renumbering(t.results) for t in group_runs if t.symptoms}
    for group_run in group_runs:
        for case in group_run.results.cases:
            by_id[case.id].append((group_run, case))
    for runs in by_id.values():
        group_run, case = min(runs, key=lambda run: _gravity(run[1]))
        seconds, warned = max(c.seconds for _, c in runs), any(c.warned for _, c in runs)
        case = replace(case, seconds=seconds, warned=warned)
        if red := [(each, c) for each, c in runs if c.status.red]:
            culprits = {n for each, c in red for n in renumbered(c.culprits, numbers[each])}
            count = f"in {len(red)} of {counted(len(runs), 'group')}; first " if runs[1:] else ""
            where = f"{count}in round {group_run.round} on {some_of(group_run.nodes, 3)}"
            yield replace(
                case,
                message=one_line(f"{where}: {case.message}"),
                culprits=tuple(sorted(culprits)),
                faulty_nodes=tuple(dict.fromkeys(n for _, c in red for n in c.faulty_nodes)),
                detail=_detail(group_run, case),
            )
        else:
            yield replace(case, culprits=())


def _gravity(case: Case) -> tuple[int, float]:
    """Of passes, that which came nearest its bound."""
    passed = case.status is Status.PASSED and case.error and case.bound
    nearness = (case.error or 0) / (case.bound or 1) if passed else 0
    return _GRAVEST_FIRST.index(case.status), -nearness


def _detail(group_run: GroupRun, case: Case) -> str:
    """A message speaks of ranks by the numbers that they had in their own world."""
    by_node, culprits = ranks_by_node(group_run.results), set(case.culprits)
    names = sorted(by_node, key=lambda name: culprits.isdisjoint(r.rank for r in by_node[name]))
    places = (f"{name} had {name_ranks(r.rank for r in by_node[name])}" for name in names)
    legend = one_line(f"In {group_run.run}, {some_of(places, 4) or 'no rank came up'}.")
    command = rerun_command(case, group_run.results)
    return "\n".join(filter(None, [legend, command and f"again: {command}", case.detail]))


def sweeps(group_runs: Sequence[GroupRun]) -> tuple[Sweep, ...]:
    """Those of the largest worlds, and of a smaller one only if it adds a node."""
    every = [sweep for group_run in reversed(group_runs) for sweep in group_run.results.sweeps]
    kept, covered = [], set[str]()
    for sweep in sorted(every, key=lambda sweep: -len(sweep.nodes)):
        if not covered.issuperset(sweep.nodes):
            kept.append(sweep)
            covered.update(sweep.nodes)
    return tuple(kept)


def curves(group_runs: Sequence[GroupRun]) -> tuple[Curve, ...]:
    """Of the largest world that has any."""
    measured = [group_run for group_run in reversed(group_runs) if group_run.results.curves]
    return (
        max(measured, key=lambda group_run: len(group_run.nodes)).results.curves if measured else ()
    )

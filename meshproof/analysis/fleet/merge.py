"""Merges the ranks, cases and measurements of many runs into those of one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from meshproof.analysis.fleet.group_run import GroupRun, Symptom
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.measurements import OF_WORLD, TRAINING_LOAD, Curve, Steps
from meshproof.core.results import Case, Cause, Rank, Results, Status, Sweep, check_of
from meshproof.core.text import counted, name_ranks, one_line, some_of

# Of a case's statuses in several runs, the first of these is the fleet's.
_GRAVEST_FIRST = (
    *(Status.FAILED, Status.ERROR, Status.KNOWN, Status.PASSED, Status.SKIPPED, Status.NOT_RUN),
)

_MOST_WITH_REPRODUCERS = 16  # groups


class FleetRanks:
    """Every device once, numbered through the fleet. Each world had numbered its own from 0."""

    def __init__(
        self, names: Sequence[str], runs: Sequence[GroupRun], previous: Results | None
    ) -> None:
        own: dict[str, list[Rank]] = {}
        settled: set[str] = set()  # later metrics must not hide those that a node failed with
        for run in runs:
            for name, ranks in run.ranks.items():
                if name not in settled:
                    earlier = dict(enumerate(own.get(name, ())))
                    own[name] = [_over(earlier.get(n), rank) for n, rank in enumerate(ranks)]
                    own[name] += list(earlier.values())[len(ranks) :]
            settled.update(run.failed_nodes.keys() & own.keys())
        own = (previous.ranks_by_node() if previous else {}) | own
        self.ranks: list[Rank] = []
        self.of_node: dict[str, range] = {}
        for name in names:
            first = len(self.ranks)
            self.ranks += (replace(r, rank=n) for n, r in enumerate(own.get(name, ()), first))
            self.of_node[name] = range(first, len(self.ranks))

    def renumbering(self, results: Results) -> dict[int, int]:
        """From the numbers of one run's ranks to the fleet's."""
        return {
            rank.rank: number
            for name, ranks in results.ranks_by_node().items()
            for rank, number in zip(ranks, self.of_node.get(name, ()), strict=False)
        }


def renumbered(ranks: Iterable[int], numbers: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(sorted({numbers[rank] for rank in ranks if rank in numbers}))


def _over(earlier: Rank | None, later: Rank) -> Rank:
    if not earlier:
        return later
    # Figures of training hold for one world, so those of two are not mixed.
    stale = OF_WORLD if TRAINING_LOAD in later.facts else ()
    kept = {name: value for name, value in earlier.figures.items() if name not in stale}
    return replace(later, facts=earlier.facts | later.facts, figures=kept | later.figures)


def cases(
    runs: Sequence[GroupRun], ranks: FleetRanks, common: Mapping[GroupRun, Symptom]
) -> Iterator[Case]:
    """One for each id, however many groups ran it. `common` is what all nodes fail alike."""
    by_id: dict[str, list[tuple[GroupRun, Case]]] = defaultdict(list)
    numbers = {
        run: ranks.renumbering(run.results) for run in runs if run.symptoms or run.has_waived
    }
    for run in runs:
        for case in run.results.cases:
            by_id[case.id].append((run, case))
    for found in by_id.values():
        run, case = min(found, key=lambda each: _gravity(each[1]))
        seconds, warned = max(c.seconds for _, c in found), any(c.warned for _, c in found)
        case = replace(case, seconds=seconds, warned=warned)
        if failed := [(each, c) for each, c in found if c.status.is_failure]:
            culprits = {n for each, c in failed for n in renumbered(c.culprits, numbers[each])}
            count = (
                f"in {len(failed)} of {counted(len(found), 'group')}; first " if found[1:] else ""
            )
            where = f"{count}in round {run.round} on {some_of(run.nodes, 3)}"
            alike = run in common and common[run].name in (case.id, check_of(case.id))
            told = run.names.in_text(case.message, case.culprits)
            yield replace(
                case,
                message=one_line(f"{where}: {told}"),
                cause=Cause.SOFTWARE if alike else case.cause,
                culprits=tuple(sorted(culprits)),
                faulty_nodes=tuple(dict.fromkeys(n for _, c in failed for n in c.faulty_nodes)),
                detail=_detail(run, case),
                disputed=tuple(
                    sorted({n for each, c in failed for n in renumbered(c.disputed, numbers[each])})
                ),
                reproducers=tuple(
                    {
                        number: replace(found, rank=number)
                        for each, c in failed[:_MOST_WITH_REPRODUCERS]
                        for found in c.reproducers
                        for number in renumbered([found.rank], numbers[each])
                    }.values()
                ),
            )
        else:
            waived = (renumbered(c.culprits, numbers[each]) for each, c in found if c.waiver)
            yield replace(case, culprits=tuple(sorted({n for each in waived for n in each})))


def without_cleared(cases: Iterable[Case], ranks: FleetRanks, cleared: Iterable[str]) -> list[Case]:
    """A node that shared the blame in one round, and then qualified, is no culprit."""
    numbers = {number for name in cleared for number in ranks.of_node.get(name, ())}
    return [
        replace(case, culprits=tuple(n for n in case.culprits if n not in numbers))
        if case.status.is_failure
        else case
        for case in cases
    ]


def _gravity(case: Case) -> tuple[int, float]:
    """Among passes, the one whose error came nearest its tolerance is the gravest."""
    passed = case.status is Status.PASSED and case.error and case.bound
    nearness = (case.error or 0) / (case.bound or 1) if passed else 0
    return _GRAVEST_FIRST.index(case.status), -(nearness or bool(case.waiver))


def _detail(run: GroupRun, case: Case) -> str:
    """A message speaks of ranks by the numbers that they had in their own world."""
    by_node, culprits = run.ranks, set(case.culprits)
    names = sorted(by_node, key=lambda name: culprits.isdisjoint(r.rank for r in by_node[name]))
    places = (f"{name} had {name_ranks(r.rank for r in by_node[name])}" for name in names)
    legend = one_line(f"In {run.run}, {some_of(places, 4) or 'no rank came up'}.")
    command = rerun_command(case, run.results)
    return "\n".join(filter(None, [legend, command and f"again: {command}", case.detail]))


def sweeps(runs: Sequence[GroupRun]) -> tuple[Sweep, ...]:
    """The largest worlds' sweeps. A smaller world's is kept only if it adds a node."""
    every = [sweep for run in reversed(runs) for sweep in run.results.sweeps]
    kept, covered = [], set[str]()
    for sweep in sorted(every, key=lambda sweep: -len(sweep.nodes)):
        if not covered.issuperset(sweep.nodes):
            kept.append(sweep)
            covered.update(sweep.nodes)
    return tuple(kept)


def curves(runs: Sequence[GroupRun]) -> tuple[Curve, ...]:
    """The curves of the largest world that has any."""
    measured = [run for run in reversed(runs) if run.results.curves]
    return max(measured, key=lambda run: len(run.nodes)).results.curves if measured else ()


def steps(runs: Sequence[GroupRun]) -> Steps | None:
    """Likewise."""
    measured = [run for run in reversed(runs) if run.results.steps]
    return max(measured, key=lambda run: len(run.nodes)).results.steps if measured else None

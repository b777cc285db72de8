"""Record streams as nodes would print them, for tests of the analysis and the reports."""

from meshproof.analysis.aggregate import aggregate
from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import (
    CaseBegun,
    CaseEnded,
    End,
    NodeSetup,
    NodeStarted,
    Outcome,
    Plan,
    RankReady,
    RankStatus,
    Scope,
    encode,
)
from meshproof.core.results import family_of

_SCOPES = {"health": Scope.HEALTH, "device": Scope.DEVICE, "fabric": Scope.LINK}


def scope_of(case):
    """The scope that the built-in checks of its family declare."""
    return _SCOPES.get(family_of(case), Scope.TRAINING)


def opening(node, nodes, cases, ranks_per_node=2, name=None):
    ranks = range(node * ranks_per_node, (node + 1) * ranks_per_node)
    return [
        NodeStarted("0.1.0", name or f"gpu-{node}", nodes, 1.7e9),
        NodeSetup("cuda", ranks_per_node),
        Plan(tuple(cases), scopes=tuple(map(scope_of, cases))),
        *(RankReady(rank, f"cuda:{rank % ranks_per_node}") for rank in ranks),
    ]


def case_records(node, case, outcomes=(), ranks_per_node=2, **fields):
    """A node's part of a case. Ranks with no outcome given have passed."""
    given = {rank: outcome for outcome in outcomes for rank in outcome.ranks}
    ranks = range(node * ranks_per_node, (node + 1) * ranks_per_node)
    own = tuple(given.get(rank, Outcome((rank,), RankStatus.PASSED)) for rank in ranks)
    return [CaseBegun(case), CaseEnded(case, 0.12345, own, **fields)]


def whole_run(cases, nodes=2, ranks_per_node=2, name=None, **fields):
    """`cases` maps each id to the outcomes of the ranks that did not pass."""
    return {
        node: [
            *opening(node, nodes, cases, ranks_per_node, name),
            *(
                record
                for case, outcomes in cases.items()
                for record in case_records(node, case, outcomes, ranks_per_node, **fields)
            ),
            End(repeats=1),
        ]
        for node in range(nodes)
    }


def lines_of(streams, run="mp-test"):
    return [
        encode(run, writer, number, record)
        for writer, records in streams.items()
        for number, record in enumerate(records)
    ]


def aggregate_lines(lines):
    record_set = RecordSet()
    for line in lines:
        record_set.read(line)
    return aggregate(record_set)


def aggregate_streams(streams):
    return aggregate_lines(lines_of(streams))


def on_ranks(ranks, ending, message="staged", **fields):
    return [Outcome((rank,), ending, message, **fields) for rank in ranks]

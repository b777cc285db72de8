from dataclasses import replace

import pytest

from meshproof.core.records import (
    RUNNER,
    AbortReason,
    CaseBegun,
    CaseEnded,
    ConnectionProbe,
    End,
    ErrorStats,
    NodeExited,
    NodeLost,
    NodesAbsent,
    Plan,
    RankStatus,
    RunStarted,
)
from meshproof.core.results import Status, Verdict
from tests.streams import aggregate_streams, case_records, on_ranks, opening, whole_run

CASE = "family::test_a"


def one_case(*outcomes, **fields):
    return aggregate_streams(whole_run({CASE: [o for some in outcomes for o in some]}, **fields))


def node_verdicts(results):
    return [node.verdict.value for node in results.nodes]


def suspects(results):
    return [(suspect.kind.value, *suspect.nodes) for suspect in results.suspects]


def test_a_pass_qualifies_every_node():
    results = one_case()
    assert (results.verdict, results.exit_code) == (Verdict.PASS, 0)
    assert node_verdicts(results) == ["qualified", "qualified"]


@pytest.mark.parametrize("ending", [RankStatus.SKIPPED, RankStatus.KNOWN])
@pytest.mark.parametrize("ranks", [range(4), [3]])
def test_a_run_in_which_nothing_passed_on_every_rank_is_incomplete(ending, ranks):
    results = one_case(on_ranks(ranks, ending))
    assert (results.verdict, results.exit_code) == (Verdict.INCOMPLETE, 3)
    assert node_verdicts(results) == ["untested", "untested"]


def test_a_planned_case_with_no_result_is_not_run():
    streams = whole_run({CASE: []})
    for records in streams.values():
        records[2] = Plan((CASE, "family::test_b"))
    results = aggregate_streams(streams)
    assert results.verdict is Verdict.INCOMPLETE
    assert [case.status for case in results.cases] == [Status.PASSED, Status.NOT_RUN]


def test_a_rank_missing_from_a_nodes_record_is_no_pass():
    streams = whole_run({CASE: []})
    streams[1][-2] = replace(streams[1][-2], outcomes=streams[1][-2].outcomes[:1])
    assert aggregate_streams(streams).cases[0].message == "no result from rank 3"


def test_logs_of_two_runs_with_one_name_do_not_make_a_pass():
    streams = whole_run({CASE: []})
    streams[1][2] = Plan((CASE,), meeting="another")
    assert aggregate_streams(streams).reason == "the logs come from different runs"


@pytest.mark.parametrize(
    ("of_nodes", "status"),
    [
        ([ErrorStats(0, 1.5), ErrorStats(3, 1.5)], Status.PASSED),
        ([ErrorStats(0, 0), ErrorStats(0, 0)], Status.FAILED),
        ([ErrorStats(0, 1.5), ErrorStats(2, 1.5)], Status.FAILED),
        ([ErrorStats(2, 1.5), ErrorStats(2, 1.5)], Status.FAILED),
    ],
)
def test_what_was_compared_is_judged_across_the_world(of_nodes, status):
    streams = whole_run({CASE: []})
    for node, stats in enumerate(of_nodes):
        streams[node][-2] = replace(streams[node][-2], tally=stats)
    assert aggregate_streams(streams).cases[0].status is status


def test_the_earliest_mismatch_leads_but_condemns_no_node():
    results = one_case(
        on_ranks([0, 1, 2], RankStatus.FAILED, "later", position=9),
        on_ranks([3], RankStatus.FAILED, "first", position=2),
    )
    assert (results.cases[0].message, results.cases[0].culprits) == ("first (rank 3)", (3,))
    assert node_verdicts(results) == ["suspect", "suspect"]


def test_a_crash_fails_its_node_and_not_those_that_lost_it():
    results = one_case(
        on_ranks([2], RankStatus.CRASHED), on_ranks([0, 1, 3], RankStatus.RAISED, victim=True)
    )
    assert results.cases[0].culprits == (2,)
    assert node_verdicts(results) == ["untested", "failed"]


def test_where_all_stacks_agree_the_rank_that_is_behind_is_named():
    waiting = {"message": "in synchronize", "victim": True}
    results = one_case(
        on_ranks([0, 1, 3], RankStatus.UNFINISHED, **waiting, issued={"g": 8}, awaited={"g": 8}),
        on_ranks([2], RankStatus.UNFINISHED, **waiting, issued={"g": 7}),
        cut=AbortReason.OVERDUE,
    )
    assert results.cases[0].culprits == (2,)


def test_a_rank_that_is_behind_because_it_waits_elsewhere_is_not_named():
    results = one_case(
        on_ranks(
            [0, 1], RankStatus.UNFINISHED, victim=True, issued={"a": 2, "b": 0}, awaited={"a": 2}
        ),
        on_ranks(
            [2, 3], RankStatus.UNFINISHED, victim=True, issued={"a": 1, "b": 1}, awaited={"b": 1}
        ),
        cut=AbortReason.OVERDUE,
    )
    assert (results.cases[0].status, results.cases[0].culprits) == (Status.ERROR, ())


def test_ranks_that_the_watchdog_aborted_are_never_culprits():
    results = one_case(on_ranks([0, 1], RankStatus.CRASHED, victim=True), cut=AbortReason.ABANDONED)
    assert (results.cases[0].status, results.cases[0].culprits) == (Status.ERROR, ())


def test_one_bad_repeat_fails_the_case_with_its_seed():
    streams = whole_run({CASE: []})
    for node, records in streams.items():
        bad = case_records(node, CASE, on_ranks([1], RankStatus.FAILED), repeat=4, seed=11)[1]
        records.insert(-1, bad)
    (case,) = aggregate_streams(streams).cases
    assert (case.status, case.seed) == (Status.FAILED, 11)
    assert case.message.startswith("repeat 5, seed 11: ")


def cut_short(node, nodes, *after):
    """A node whose ranks were waiting in the case when the run was cut."""
    waiting = on_ranks(range(2 * nodes), RankStatus.UNFINISHED, victim=True)
    return [
        *opening(node, nodes, [CASE]),
        *case_records(node, CASE, waiting, cut=AbortReason.LOST),
        *after,
    ]


def vanished(node, nodes):
    return [*opening(node, nodes, [CASE]), CaseBegun(CASE)]


def runner(nodes, *records):
    return [RunStarted("0.1.0", "k8s", nodes, 1.7e9), *records, End()]


def test_a_silent_node_fails_and_explains_its_links():
    after = (NodeLost(2, 0, "no answer"), ConnectionProbe({"2": "timed out"}), End("lost"))
    results = aggregate_streams(
        {0: cut_short(0, 3, *after), 1: cut_short(1, 3, *after), 2: vanished(2, 3)}
    )
    assert suspects(results) == [("node", "gpu-2")]
    assert node_verdicts(results) == ["untested", "untested", "failed"]


def test_a_cut_between_living_nodes_is_a_link_not_a_missing_node():
    lost = NodeLost(2, 0, "no answer")
    results = aggregate_streams(
        {
            0: cut_short(0, 3, lost, ConnectionProbe({"2": "timed out"}), End("lost")),
            1: cut_short(1, 3, lost, End("lost")),
            # By the time that node 2 gives up, the others have left.
            2: cut_short(
                2, 3, NodeLost(0, 2, "no answer"), ConnectionProbe({"0": "", "1": ""}), End("lost")
            ),
        }
    )
    assert suspects(results) == [("link", "gpu-0", "gpu-2")]
    assert node_verdicts(results) == ["suspect", "untested", "suspect"]


def test_a_node_that_nobody_reaches_is_one_suspect_not_many_links():
    after = (NodeLost(2, 0, "no answer"), ConnectionProbe({"2": "timed out"}), End("lost"))
    streams = {node: cut_short(node, 4, *after) for node in (0, 1, 3)}
    results = aggregate_streams(
        {**streams, 2: cut_short(2, 4, NodeLost(0, 2, "no answer"), End("lost"))}
    )
    assert suspects(results) == [("node", "gpu-2")]


def test_an_evicted_node_is_incomplete_and_condemns_nobody():
    results = aggregate_streams(
        {
            0: cut_short(0, 2, NodeLost(1, 0, "the connection closed"), End("lost")),
            1: vanished(1, 2),
            RUNNER: runner(2, NodeExited(1, "lost its pod: Evicted", removed=True)),
        }
    )
    assert (results.verdict, results.reason) == (Verdict.INCOMPLETE, "gpu-1 lost its pod: Evicted")
    assert (suspects(results), node_verdicts(results)) == ([], ["untested", "untested"])


def test_a_lone_node_killed_for_memory_is_an_error_in_the_case_under_way():
    killed = NodeExited(0, "was killed for lack of memory", crashed=True)
    results = aggregate_streams({0: vanished(0, 1), RUNNER: runner(1, killed)})
    assert results.verdict is Verdict.FAIL
    assert results.cases[0].message == "gpu-0 was killed for lack of memory"


def test_a_cut_before_the_start_names_the_pair_with_address_and_port():
    results = aggregate_streams(
        {
            0: [opening(0, 2, [])[0], NodesAbsent((1,)), End("waited")],
            1: [
                opening(1, 2, [])[0],
                ConnectionProbe({"0": "10.0.0.1:29500: timed out"}),
                End("waited"),
            ],
        }
    )
    assert results.verdict is Verdict.INCOMPLETE
    assert results.reason == "gpu-0 and gpu-1 cannot connect: 10.0.0.1:29500: timed out"


def test_a_probe_in_a_log_of_no_node_names_none():
    results = aggregate_streams({RUNNER: [ConnectionProbe({"0": "timed out"}), End()]})
    assert (results.verdict, results.reason) == (
        Verdict.INCOMPLETE,
        "there is no record of any node",
    )


def test_a_node_lost_in_a_later_repeat_still_fails_the_case():
    streams = whole_run({CASE: []})
    waiting = tuple(on_ranks([0, 1], RankStatus.UNFINISHED, victim=True))
    streams[0][-1:] = [
        CaseEnded(CASE, 1, waiting, cut=AbortReason.LOST, repeat=3),
        NodeLost(1, 0, "x"),
        End("x"),
    ]
    streams[1].pop()
    assert aggregate_streams(streams).cases[0].status is Status.ERROR


def test_a_plain_assertion_names_its_rank_but_condemns_no_node():
    results = one_case(on_ranks([0], RankStatus.FAILED))
    assert results.cases[0].culprits == (0,)
    assert node_verdicts(results) == ["suspect", "suspect"]


def test_a_node_that_stalled_and_came_back_is_no_bad_link():
    after = (NodeLost(1, 0, "no answer"), End("lost"))
    results = aggregate_streams({node: cut_short(node, 2, *after) for node in (0, 1)})
    assert suspects(results) == [("node", "gpu-1")]


def test_a_lost_node_is_put_down_to_the_case_under_way_not_to_an_earlier_hang():
    plan, hung = (
        ["a::hung", "a::interrupted"],
        on_ranks(range(4), RankStatus.UNFINISHED, victim=True),
    )
    streams = {
        node: [*opening(node, 2, plan), *case_records(node, plan[0], hung, cut=AbortReason.OVERDUE)]
        for node in (0, 1)
    }
    streams[0].append(CaseBegun(plan[1]))
    streams[1] += [
        *case_records(1, plan[1], hung, cut=AbortReason.LOST),
        NodeLost(0, 1, "gone"),
        End("lost"),
    ]
    first, second = aggregate_streams(streams).cases
    assert "no rank stands out" in first.message
    assert (second.status, second.message) == (Status.ERROR, "gpu-0 went silent: gone")


def test_a_cut_that_spares_node_0_is_named_by_the_probes_after_the_hang():
    hung = on_ranks(range(6), RankStatus.UNFINISHED, victim=True)
    streams = whole_run({CASE: hung}, nodes=3, cut=AbortReason.OVERDUE)
    streams[1].insert(-1, ConnectionProbe({"2": "10.0.0.3:4000: timed out"}))
    results = aggregate_streams(streams)
    assert results.cases[0].message == "gpu-1 and gpu-2 cannot connect: 10.0.0.3:4000: timed out"
    assert node_verdicts(results) == ["untested", "suspect", "suspect"]

"""Reading the flight recorder. NCCL's entries here are stand-ins, in the shape of gloo's."""

from traceback import FrameSummary

import pytest

from meshproof.node.rank.stacks import TORCH, collectives, device_is_behind, may_be_waiting

GROUPS = {"0": [0, 1], "1": [1]}


def entry(operation, number, retired=True, p2p=False, **more):
    return {
        "process_group": ["0", "default_pg"],
        "profiling_name": operation,
        "collective_seq_id": number,
        "is_p2p": p2p,
        "retired": retired,
        **more,
    }


def test_the_back_ends_of_one_group_count_apart():
    records = [entry("gloo:barrier", 2, retired=False), entry("nccl:all_reduce", 90)]
    issued, awaited = collectives(GROUPS, records)
    assert issued == {"0/0/gloo": 2, "0/0/nccl": 90, "1/1/gloo": 0, "1/1/nccl": 0}
    assert awaited == {"0/0/gloo": 2}


def test_the_parts_of_a_finished_batch_are_not_awaited():
    batch = [entry("nccl:send 0->1", 3, False, True), entry("nccl:coalesced", 3, True, True)]
    assert collectives(GROUPS, batch)[1] == {}
    assert collectives(GROUPS, [*batch, entry("nccl:all_reduce", 4, False)])[1] == {"0/0/nccl": 4}


@pytest.mark.parametrize(
    ("file", "line", "recorded", "unrecorded"),
    [
        (TORCH / "_ops.py", "return self._op(*args)", True, True),
        (TORCH / "autograd" / "graph.py", "run_backward(", False, True),
        ("check.py", "values = shard.cpu()", False, True),
        (TORCH / "accelerator" / "__init__.py", "_accelerator_synchronizeDevice(i)", False, True),
        ("check.py", "store.wait([key])", True, True),
        ("check.py", "time.sleep(9)", False, False),
    ],
)
def test_a_wait_for_the_device_is_a_hang_unless_it_may_hide_a_collective(
    file, line, recorded, unrecorded
):
    frame = FrameSummary(str(file), 1, "name", line=line)
    assert (may_be_waiting(frame, False), may_be_waiting(frame, True)) == (recorded, unrecorded)


def queued(*states, backend="nccl", first=0):
    return [
        entry(f"{backend}:all_reduce", n + 1, state == "retired", state=state, record_id=first + n)
        for n, state in enumerate(states)
    ]


@pytest.mark.parametrize(
    ("records", "behind"),
    [
        (queued("retired", "scheduled", "scheduled"), True),
        (queued("completed", "scheduled"), True),
        (queued("scheduled"), True),
        (queued("retired", "started", "scheduled"), False),
        (queued("retired", "completed"), False),
        (queued("started", "retired", "scheduled"), False),
        (queued("scheduled", "scheduled", first=5000), False),
        (queued("retired", "scheduled") + queued("scheduled", backend="gloo"), False),
        (queued("scheduled", backend="gloo"), False),
        ([], False),
    ],
)
def test_a_device_is_behind_only_if_it_has_started_none_of_the_collectives_that_it_owes(
    records, behind
):
    assert device_is_behind(GROUPS, records) is behind


@pytest.mark.parametrize("states", [("started", "retired"), ("completed",)])
def test_a_send_that_is_overtaken_and_a_collective_that_is_connecting_are_awaited(states):
    assert collectives(GROUPS, queued(*states))[1] == {"0/0/nccl": 1}

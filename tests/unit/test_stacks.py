"""Reading the flight recorder. NCCL's entries here are stand-ins, in the shape of gloo's."""

from traceback import FrameSummary

import pytest

from suite.harness.rank.stacks import TORCH, collectives, may_be_waiting

GROUPS = {"0": [0, 1], "1": [1]}


def entry(operation, number, retired=True, p2p=False):
    return {
        "process_group": ["0", "default_pg"],
        "profiling_name": operation,
        "collective_seq_id": number,
        "is_p2p": p2p,
        "retired": retired,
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
    ("file", "line", "on_cpu", "on_accelerator"),
    [
        (TORCH / "_ops.py", "return self._op(*args)", True, True),
        (TORCH / "autograd" / "graph.py", "run_backward(", False, True),
        ("check.py", "values = shard.cpu()", False, True),
        ("check.py", "time.sleep(9)", False, False),
    ],
)
def test_on_a_device_any_call_into_torch_may_be_a_wait(file, line, on_cpu, on_accelerator):
    frame = FrameSummary(str(file), 1, "name", line=line)
    assert (may_be_waiting(frame, False), may_be_waiting(frame, True)) == (on_cpu, on_accelerator)

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from meshproof.core.measurements import BACKWARD, FORWARD
from meshproof.testing import clocks, devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import GIB
from meshproof.testing.throughput import compute, sizes, timing
from meshproof.testing.throughput.replicas import Copies, flaw_in

CPU = torch.device("cpu")


@pytest.mark.parametrize("gib", [16, 24, 40, 80, 141])
@pytest.mark.parametrize(("tp", "per_node"), [(1, 1), (2, 1), (2, 4), (3, 6), (7, 7), (8, 8)])
def test_the_model_takes_much_of_a_gpu_and_divides_by_tp(gib, tp, per_node):
    shape = sizes.for_training(gib * GIB, int(0.95 * gib * GIB), tp, per_node)
    assert gib / 5 < sizes.peak_bytes(shape, tp, per_node) / GIB <= gib / 2
    runs = shape.hidden / shape.head_width
    assert not any(size % tp for size in (shape.heads, runs, shape.vocabulary, shape.length))


def test_only_a_real_lack_of_free_memory_changes_the_model():
    usual, later, crowded = (sizes.for_training(80 * GIB, n * GIB, 8, 8) for n in (79, 60, 20))
    assert usual == later
    assert sizes.peak_bytes(crowded, 8, 8) < 20 * GIB
    assert sizes.for_training(0, 0, 1, 4) == sizes.SMALL


def test_the_count_of_operations_is_torchs_but_for_attention():
    shape = replace(sizes.SMALL, layers=2, rows=3)
    with FlopCounterMode(display=False) as counter:
        shape.model()(shape.batch()[0]).sum().backward()
    attention = 6 * shape.layers * shape.length * shape.width
    products = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    assert products == shape.tokens * (shape.flops - attention)


@pytest.mark.parametrize(
    ("losses", "flaw"),
    [
        ([5, 6, 2], ""),
        ([5, 2, 4.9], "the loss does not fall: 5, and 4.9 at step 3"),
        ([5, math.nan, 2], "the loss is nan at step 2"),
        ([math.inf, 3, 2], "the loss is inf at step 1"),
    ],
)
def test_the_loss_must_fall_and_stay_a_number(losses, flaw):
    assert timing.loss_flaw(losses) == flaw


def test_the_spread_shows_uneven_steps_and_not_one_hiccup():
    assert timing.spread([1.0] * 39 + [9.0]) == 0
    assert timing.spread([1.0, 1.0, 1.5] * 10) == 0.5


def test_replicas_are_held_against_their_own_group():
    healthy = [Copies(r % 2, r - r % 2, 10 + r % 2, 20 + r // 2, True) for r in range(6)]

    def flaw(along_tp=True, **changes):
        return flaw_in([*healthy[:3], healthy[3]._replace(**changes), *healthy[4:]], along_tp)

    assert flaw() == flaw(along_tp=False, norms=0) == ""
    assert "different weights on rank 3 and on ranks 1, 5" in flaw(gathered=0)
    assert "apart on rank 2 and on rank 3" in flaw(norms=0)
    assert "shards of rank 3" in flaw(current=False)


def test_a_rate_is_in_doubt_only_among_its_like():
    assert not compute.any_in_doubt([{"H": 700}, {"H": 650}, {"A": 280}])
    assert compute.any_in_doubt([{"H": 700}, {"H": 550}, {"A": 280}])


@pytest.mark.parametrize(
    ("forward", "share"), [([1], 1), ([3, 3, 1, 1, 1], 1), ([2, 2, 1, *[2] * 8], 0.5)]
)
def test_a_suspect_is_measured_again_and_no_odd_round_decides(forward, share):
    seconds = iter([1, *forward])
    layer = SimpleNamespace(shape=sizes.SMALL, device=CPU, seconds=lambda _: (next(seconds), 2))
    full = sizes.SMALL.tokens * sizes.SMALL.layer_flops / 3e12

    def decide(own, choose):
        return choose([own, dict.fromkeys(own, full) if isinstance(own, dict) else own])

    load, evidence = SimpleNamespace(slow_device=0.4), Evidence()
    compute.compare_with_peers(layer, load, SimpleNamespace(decide=decide), evidence)
    assert evidence.figures == pytest.approx({FORWARD: share * full, BACKWARD: full}, rel=0.01)
    assert next(seconds, None) is None


def test_a_gpus_steps_are_timed_with_no_wait_between_them(monkeypatch):
    calls = []

    def timing_event(_):
        calls.append("event")
        at = len(calls) ** 2
        return SimpleNamespace(at=at, elapsed_time=lambda end: end.at - at)

    monkeypatch.setattr(devices, "timing_event", timing_event)
    monkeypatch.setattr(devices, "synchronize", lambda _: calls.append("wait"))
    watch = clocks.Stopwatch(torch.device("cuda"))
    watch.lap()
    watch.lap()
    assert (watch.laps(), calls) == ([0.003, 0.005], ["event"] * 3 + ["wait"])


def test_own_time_leaves_out_the_wait_for_a_core_where_the_system_tells_it(monkeypatch, tmp_path):
    monkeypatch.setattr(clocks, "_SCHEDULER", tmp_path / "schedstat")
    monkeypatch.setattr(clocks, "time", SimpleNamespace(perf_counter=lambda: 10.0))
    assert (clocks.own_seconds(), clocks.leaves_out_other_work()) == (10, False)
    (tmp_path / "schedstat").write_text("1000000000 4000000000 7\n")
    assert clocks.own_seconds() == 6

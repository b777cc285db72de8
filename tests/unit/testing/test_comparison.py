import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshproof.analysis.cases import judge
from meshproof.core.records import CaseEnded, Outcome, RankStatus
from meshproof.core.results import Status
from meshproof.node.rank import outcome
from meshproof.testing.evidence import Evidence
from meshproof.testing.training import known
from meshproof.testing.training.comparison import FLOAT32_TOLERANCE, compare, compare_named
from meshproof.testing.training.shards import Chunk, Shard, Window

RANKS = 512


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def compared(values, whole, *cuts):
    evidence = Evidence()
    compare(evidence, "weight", Shard(values, cuts), whole, FLOAT32_TOLERANCE)
    return evidence


def named(shards, reference, what="gradient of {}", **options):
    evidence = Evidence()
    shards = {name: Shard(values) for name, values in shards.items()}
    compare_named(evidence, what, shards, reference, FLOAT32_TOLERANCE, **options)
    return [mismatch.message for mismatch in evidence.mismatches]


def across_the_world(held, whole):
    """Each of 512 ranks compares its piece of `held`, cut as FSDP2 cuts it."""
    pieces = [*held.chunk(RANKS), *[held[:0]] * RANKS][:RANKS]
    return [compared(piece, whole, Chunk(0, RANKS, rank)) for rank, piece in enumerate(pieces)]


def verdict(world):
    tally = sum((evidence.tally for evidence in world[1:]), world[0].tally)
    ended = CaseEnded("case", 0.0, (Outcome(tuple(range(len(world))), RankStatus.PASSED),), tally)
    return judge("case", [ended], len(world))


def complaining(world):
    return [rank for rank, evidence in enumerate(world) if evidence.mismatches]


@given(st.integers(1, 40), st.integers(1, 12))
def test_chunks_are_cut_as_torch_cuts_them(size, pieces):
    whole = torch.arange(size)
    ours = [Chunk(0, pieces, index).of(whole).tolist() for index in range(pieces)]
    assert [piece for piece in ours if piece] == [piece.tolist() for piece in whole.chunk(pieces)]


def test_a_window_lies_in_the_piece_that_tp_has_cut():
    shard = Shard(torch.empty(3), (Chunk(1, 2, 1), Window(1, 3, pieces=2)))
    assert shard.slice_of(torch.arange(8).view(2, 4)).tolist() == [3, 6, 7]


@pytest.mark.parametrize("size", [3, 17, 600])
def test_rounding_passes_where_most_ranks_hold_one_element_or_none(size):
    whole = random(size)
    whole[1] = 1e-9  # relative to itself, this element's error is a hundred times its value
    world = across_the_world((whole + 1e-7).float(), whole)
    assert complaining(world) == []
    assert verdict(world).status is Status.PASSED


def test_one_wrong_element_is_seen_by_the_one_rank_that_holds_it():
    whole = random(17)
    held = whole.float()
    held[16] *= 1.01
    assert complaining(across_the_world(held, whole)) == [16]


def test_a_scale_of_a_thousandth_is_seen_in_shards_of_one_element():
    whole = random(17)
    assert len(complaining(across_the_world(whole.float() * 1.001, whole))) > 8


def test_one_wrong_element_is_not_lost_among_millions():
    whole = random(4_000_000)
    held = whole.float()
    held[123] += 0.001
    (mismatch,) = compared(held, whole).mismatches
    assert "element 123" in mismatch.hint


def test_a_world_that_compared_only_empty_shards_fails():
    whole = random(17)
    world = across_the_world(whole.float(), whole)[17:]
    assert complaining(world) == []
    assert "no rank compared anything" in verdict(world).message


def test_a_world_in_which_a_shard_is_held_twice_fails():
    whole = random(17)
    world = across_the_world(whole.float(), whole)
    world[100] = world[0]
    assert "missing or overlap" in verdict(world).message


def test_an_empty_shard_in_place_of_a_full_one_fails():
    (mismatch,) = compared(torch.empty(0), random(17), Chunk(0, RANKS, 3)).mismatches
    assert "shape (0,)" in mismatch.message


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_no_number_fails_and_is_recorded_as_one(value):
    whole = random(5)
    held = whole.float()
    held[2] = value
    evidence = compared(held, whole)
    assert "1 of 5 values are NaN or infinite" in evidence.mismatches[0].hint
    assert FLOAT32_TOLERANCE < evidence.tally.error < math.inf


def test_a_reference_that_is_no_number_fails():
    assert compared(torch.ones(2), torch.tensor([1.0, math.nan], dtype=torch.float64)).mismatches


def test_the_hint_gives_the_factor():
    whole = random(100)
    (mismatch,) = compared(2 * whole.float(), whole).mismatches
    assert mismatch.message == "weight: error 1.0e+00, limit 5.0e-05"
    assert mismatch.hint == "every value is 2.00 times the reference's: is an average a sum?"


def test_names_on_one_side_only_fail():
    one = random(3)
    assert named({"a": one, "c": one}, {"a": one, "b": one}) == [
        "gradient of c: not in the reference",
        "gradient of b: missing",
    ]


def test_comparing_no_names_at_all_fails():
    assert named({}, {}) == ["gradient of anything: the reference has none"]


def test_names_of_another_stage_must_be_absent():
    one = random(3)
    assert named({"a": one}, {"a": one, "b": one}, elsewhere={"b"}) == []
    assert named({"a": one, "b": one}, {"a": one, "b": one}, elsewhere={"b"})


def test_a_gradient_that_is_truly_zero_is_held_to_the_size_of_its_fellows():
    reference = {"weight": random(9), "bias": 1e-18 * random(3)}
    assert named({**reference, "bias": torch.full((3,), 1e-8)}, reference) == []
    assert named({**reference, "bias": torch.full((3,), 1e-3)}, reference)


def test_a_few_values_that_cancel_by_chance_raise_no_false_alarm():
    reference = {"weight": random(18), "bias": 1e-3 * random(3)}
    assert named({**reference, "bias": reference["bias"] + 2e-7}, reference) == []
    assert named({**reference, "bias": reference["bias"] * 1.1}, reference)


def test_a_known_fault_explains_its_symptom_and_nothing_beside_it():
    names = [f"blocks.{n}.up.weight" for n in range(8)] + ["head.weight"]
    reference = dict.fromkeys(names, random(3))

    def explained(shards):
        messages = named(shards, reference, "step 1, gradient of {}")
        return known.REPLICATE_GRADIENTS.explains(messages)

    assert explained({"head.weight": random(3)})
    assert not explained({"head.weight": 1.01 * random(3)})
    assert not explained({})
    assert not explained(reference)


def test_the_known_optimizer_fault_does_not_cover_parameters_that_tp_leaves_whole():
    message = "after the load, exp_avg of {}: 3 of 9 values are not as saved"
    assert known.FSDP1_OPTIMIZER_LOAD.explains([message.format("blocks.1.up.weight")])
    assert not known.FSDP1_OPTIMIZER_LOAD.explains([message.format("blocks.1.down.bias")])
    assert not known.FSDP1_OPTIMIZER_LOAD.explains([message.format("head.weight")])


@pytest.mark.parametrize(
    ("fault", "factor", "noise", "explained"),
    [
        (known.pipeline_rescales(8), 0.5625, 0, True),
        (known.pipeline_rescales(8), 0.5, 0, False),
        (known.pipeline_rescales(8), 0.5625, 0.01, False),
        (known.fsdp1_one_shard(4), 1 / 4, 0, True),
        (known.fsdp1_one_shard(16384), 1 / 16384, 0, True),
        (known.fsdp1_one_shard(4), 0.9 / 4, 0, False),
        (known.fsdp1_one_shard(4), 1 / 4, 0.01, False),
        (known.ZERO_BUBBLE_DDP, 1.01, 0, False),
    ],
)
def test_a_known_wrong_scale_explains_no_other_error(fault, factor, noise, explained):
    evidence, right = Evidence(), torch.linspace(-1, 2, 40, dtype=torch.float64)
    found = factor * right + noise * right.flip(0).square()
    compare(evidence, "step 1, gradient of head.weight", Shard(found.float()), right, 5e-5)
    (wrong,) = evidence.mismatches
    assert fault.explains([wrong.message], [wrong.hint]) == explained


def test_a_mismatch_beside_a_known_fault_is_the_one_that_is_reported():
    evidence = Evidence()
    evidence.known_fault = known.ZERO_BUBBLE_DDP
    evidence.require(False, "step 1, gradient of head.bias as torch leaves it: error 9.0e-01")
    assert outcome.report(0, evidence, None, 0.0).outcome.ending is RankStatus.KNOWN
    evidence.require(False, other := "step 1, gradient of head.bias: error 1.0e-02")
    found = outcome.report(0, evidence, None, 0.0).outcome
    assert (found.ending, found.message, found.position) == (RankStatus.FAILED, other, 2)

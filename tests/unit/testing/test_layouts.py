import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshproof.testing.training import layouts
from meshproof.testing.training.layouts import Layout, NoLayout
from meshproof.testing.training.models import Models

worlds = st.tuples(st.integers(1, 600), st.sampled_from([1, 2, 3, 4, 6, 7, 8, 16])).map(
    lambda nodes_and_ranks: (math.prod(nodes_and_ranks), nodes_and_ranks[1])
)

ANY_WORLD = (layouts.experts, layouts.experts_dp_tp, layouts.context, layouts.context_dp)


def prime_factors(number):
    for factor in range(2, number + 1):
        while number % factor == 0:
            number //= factor
            yield factor


def found(find, world):
    try:
        return find(*world)
    except NoLayout:
        return []


@pytest.mark.parametrize(
    ("world", "name"),
    [
        ((1, 1), "dp1-tp1"),
        ((2, 2), "dp2-tp1"),
        ((4, 4), "dp2-tp2"),
        ((4, 1), "dp2-tp2"),
        ((6, 3), "dp2-tp3"),
        ((61, 1), "dp61-tp1"),
        ((488, 8), "dp61-tp8"),
        ((4096, 8), "dp512-tp8"),
    ],
)
def test_the_usual_mesh(world, name):
    assert [str(layout) for layout in layouts.usual(*world)] == [name]


@given(worlds)
def test_both_dimensions_are_used_unless_the_world_is_prime(world):
    dp, tp = layouts.split_world(*world)
    assert (dp >= 2 and tp >= 2) == (len(list(prime_factors(world[0]))) >= 2)


@given(worlds)
def test_tp_stays_within_a_node_where_nodes_have_several_ranks(world):
    size, ranks_per_node = world
    if 1 < ranks_per_node < size:
        assert ranks_per_node % layouts.split_world(*world)[1] == 0


@given(worlds)
def test_every_layout_uses_every_rank_and_has_a_name_of_its_own(world):
    finders = [layouts.usual_and_all_tp, layouts.hsdp, layouts.hsdp_tp, layouts.all_replicas]
    finders += [layouts.pipeline, layouts.pipeline_dp, layouts.five_way]
    for find in (*finders, *ANY_WORLD):
        every = found(find, world)
        assert all(math.prod(layout.dimensions.values()) == world[0] for layout in every)
        assert len(set(map(str, every))) == len(every)


@given(worlds)
def test_a_hybrid_layout_is_refused_only_if_the_world_cannot_hold_it(world):
    factors = list(prime_factors(world[0]))
    assert bool(found(layouts.hsdp, world)) == (len(factors) >= 2)
    assert bool(found(layouts.hsdp_tp, world)) == (len(factors) >= 3)
    assert bool(found(layouts.pipeline, world)) == any(factor <= 8 for factor in factors)
    for layout in found(layouts.hsdp_tp, world):
        assert min(layout.replicas, layout.dp, layout.tp) >= 2
    assert bool(found(layouts.five_way, world)) == (
        world[0] >= 16 and len(factors) >= 3 and factors[0] <= 8
    )
    for layout in found(layouts.five_way, world):
        assert min(layout.stages, layout.cp, layout.tp) >= 2
        assert (layout.dp >= 2) == (len(factors) >= 4)


@given(worlds)
def test_experts_and_sequences_span_nodes_in_any_world_that_has_several(world):
    size, ranks_per_node = world
    for layout in (each for find in ANY_WORLD for each in find(*world)):
        ways = layout.ep or layout.cp
        assert ways >= min(2, size)
        nodes = {rank // ranks_per_node for rank in range(0, size, size // ways)}
        assert len(nodes) >= min(2, size // ranks_per_node)


@given(worlds)
def test_experts_meet_both_fsdp_and_tp_unless_the_world_is_prime(world):
    every = layouts.experts_dp_tp(*world)
    both = any(each.dp > 1 for each in every) and any(each.tp > 1 for each in every)
    assert both == (len(list(prime_factors(world[0]))) >= 2)


@pytest.mark.parametrize(("device", "piece"), [("cpu", 2), ("cuda", 64)])
@pytest.mark.parametrize("cp", [2, 3, 5, 8, 61])
def test_sequences_and_heads_can_be_shared_out(device, piece, cp):
    with torch.device("meta"):
        shape = Models(1, 1, torch.device(device), seed=0).long_transformer(cp).model().shape
    assert shape.length % (piece * cp) == shape.heads % cp == 0


@given(worlds)
def test_blocks_share_out_the_world_and_are_small_but_never_single(world):
    (layout,) = layouts.usual(*world)
    blocks = [[rank for group in block for rank in group] for block in layouts.blocks(layout)]
    assert sorted(rank for block in blocks for rank in block) == list(range(world[0]))
    assert all(min(2, world[0]) <= len(block) <= 32 for block in blocks)


def test_blocks_span_nodes():
    for block in layouts.blocks(Layout(dp=61, tp=8)):
        assert len({rank // 8 for group in block for rank in group}) >= 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("tp", [1, 2, 3, 4, 8, 59])
def test_models_follow_the_tp_degree(device, tp):
    models = Models(3, tp, torch.device(device), seed=0)
    for task in (models.mlp(), models.mlp(3), models.even_mlp(), models.transformer()):
        with torch.device("meta"):
            shapes = {name: p.shape for name, p in task.model().named_parameters()}
        cut = ("up.weight", "query.weight", "embedding.weight")
        assert all(shape[0] % tp == 0 for name, shape in shapes.items() if name.endswith(cut))
    assert models.transformer().data(1, 0)[0].size(1) % tp == 0


@pytest.mark.parametrize(("dp", "tp"), [(2, 2), (512, 8), (4093, 1), (61, 59)])
def test_the_models_stay_small_however_large_the_world(dp, tp):
    models = Models(dp, tp, torch.device("cuda"), seed=0)
    for task in (models.mlp(), models.transformer(), models.transformer(even=True)):
        with torch.device("meta"):
            assert sum(parameter.numel() for parameter in task.model().parameters()) < 10e6


def test_a_world_too_large_for_even_shards_is_skipped_with_the_reason():
    with pytest.raises(pytest.skip.Exception, match="16384 ranks shard evenly"):
        Models(2048, 8, torch.device("cpu"), seed=0).transformer(even=True)

"""Faults of context parallel."""

from torch import nn

from meshproof.node.faults.injection import Fault, Injection, in_a_ring
from meshproof.node.faults.messages import (
    corrupting,
    on_rank,
    ring_hop,
    rotated,
    scaled,
    torch_ring_hop,
    tp,
    unreduced,
)
from meshproof.testing.training import context_parallel

_ALONE, _SHARDED = "context::test_causal_attention", "context::test_with_fsdp2"


def _not_causal(injection: Injection) -> None:
    unmasked = nn.functional.scaled_dot_product_attention
    injection.replace(context_parallel, "causal_attention", unmasked)


FAULTS = (
    Fault(
        "ring-skips-a-hop",
        "no hop of a ring reaches the first rank, which keeps the keys and values that it had",
        corrupting(lambda: on_rank(0, unreduced()), ring_hop(1), torch_ring_hop),
        (
            f"{_ALONE} ring",
            f"{_ALONE} torch_alltoall",
            f"{_SHARDED} ring fp32",
            "hybrid::test_five_way",
        ),
        needs=in_a_ring,
    ),
    Fault(
        "ring-gradients-scaled",
        "the gradients of keys and values lose 1% with each hop back",
        corrupting(lambda: scaled(0.99), ring_hop(-1)),
        (f"{_ALONE} ring",),
        needs=in_a_ring,
    ),
    Fault(
        "ring-gathered-swapped",
        "the ranks' keys and values are gathered in the wrong order",
        corrupting(rotated, tp("all-gather")),
        (f"{_SHARDED} torch_allgather fp32",),
        needs=in_a_ring,
    ),
    Fault(
        "attention-sees-the-future",
        "Ulysses' attention loses its causal mask",
        _not_causal,
        (f"{_ALONE} ulysses",),
    ),
)

"""Faults of expert parallel, and of the all-to-all that Ulysses shares with it."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.node.faults.injection import Fault, Injection, expert_parallel
from meshproof.node.faults.messages import (
    Message,
    all_to_all_backward,
    all_to_all_forward,
    corrupting,
    on_rank,
    rounded,
    scaled,
)
from meshproof.testing.training.experts import ParallelExperts

_ALONE, _SHARDED = "moe::test_expert_parallel", "moe::test_with_fsdp2_tp"
_ULYSSES = "context::test_causal_attention ulysses"


def _counts_rotated(injection: Injection) -> None:
    def exchange(real: Any, counts: Tensor, *a: Any, **k: Any) -> None:
        real(counts, *a, **k)
        injection.overwrite(counts, counts.roll(1, 1))  # each rank's total stays

    injection.wrap(dist, "all_to_all_single", exchange)


def _gradients_summed(injection: Injection) -> None:
    injection.replace(ParallelExperts, "averaged", lambda _, gradient: gradient)


def _last_row_lost(message: Message) -> Tensor:
    return torch.cat([message.result[:-1], torch.zeros_like(message.result[-1:])])


FAULTS = (
    Fault(
        "tokens-to-wrong-expert",
        "tokens reach the right rank, but some go to the wrong expert there",
        _counts_rotated,
        (_ALONE, _SHARDED, "hybrid::test_five_way"),
    ),
    Fault(
        "expert-gradients-summed",
        "an expert's gradient is the sum over the ranks that send to it, and not their average",
        _gradients_summed,
        (f"{_SHARDED} dp1-",),
        needs=expert_parallel,
    ),
    Fault(
        "all-to-all-last-row-lost",
        "the first rank gets zeros for the last row of each all-to-all",
        corrupting(lambda: on_rank(0, _last_row_lost), all_to_all_forward),
        (_ALONE,),
    ),
    Fault(
        "all-to-all-in-bfloat16",
        "float32 values travel through an all-to-all as bfloat16",
        corrupting(lambda: rounded(torch.bfloat16), all_to_all_forward),
        (_ALONE, _ULYSSES),
    ),
    Fault(
        "all-to-all-backward-scaled",
        "the gradients that come back through an all-to-all are 1% too large, on the first rank",
        corrupting(lambda: on_rank(0, scaled(1.01)), all_to_all_backward),
        (_ALONE, "context::test_with_fsdp2 ulysses fp32"),
    ),
)

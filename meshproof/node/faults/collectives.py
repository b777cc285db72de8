"""Faults in what ranks send each other."""

import math

import torch

from meshproof.node.faults.injection import Fault, data_parallel, several_ranks, tensor_parallel
from meshproof.node.faults.messages import (
    all_gather,
    all_reduce,
    broadcast,
    corrupting,
    ddp_all_reduce,
    if_over,
    on_rank,
    one_element,
    only_call,
    pipeline_send,
    reduce_scatter,
    rotated,
    rounded,
    scaled,
    stale,
    summed,
    tp,
    unreduced,
)

_MLP = "fsdp2_tp::test_mlp_parity dim17"
_LARGE = "recipes::test_large_messages"

FAULTS = (
    Fault(
        "reduce-scatter-sums",
        "FSDP's reduce-scatter sums where it should average",
        corrupting(summed, reduce_scatter),
        (
            "fsdp1_tp::test_training_parity flat",
            "recipes::test_mixed_precision",
            "recipes::test_large_transformer bf16",
            "compile::test_input_from_a_collective",
        ),
        needs=data_parallel,
        general=True,
    ),
    Fault(
        "reduce-scatter-dropped",
        "each rank keeps its own gradient, unreduced",
        corrupting(unreduced, reduce_scatter),
        ("fsdp1_tp::test_nested_wrapping", "compile::test_training_parity aot_eager"),
        needs=data_parallel,
    ),
    Fault(
        "reduce-scatter-scaled",
        "reduced gradients are 1% too large",
        corrupting(lambda: scaled(1.01), reduce_scatter),
        (
            "recipes::test_gradient_accumulation",
            "recipes::test_frozen_parameters",
            "recipes::test_uneven_tensor_parallel",
            "fsdp1_tp::test_optimizer_in_backward",
            "fsdp2_tp::test_cpu_offload",
        ),
        needs=data_parallel,
    ),
    Fault(
        "reduce-scatter-in-float16",
        "float32 gradients travel as float16",
        corrupting(lambda: rounded(torch.float16), reduce_scatter),
        ("recipes::test_loss_parallel",),
        needs=data_parallel,
    ),
    Fault(
        "reduce-scatter-one-element",
        "one element of the first rank's shard is 1% too large",
        corrupting(lambda: on_rank(0, one_element(1.01)), reduce_scatter),
        (_MLP,),
        needs=data_parallel,
    ),
    Fault(
        "reduce-scatter-once-and-late",
        "the 38th reduce-scatter alone is 0.1% too large, on the first rank",
        corrupting(lambda: on_rank(0, only_call(38, scaled(1.001))), reduce_scatter),
        (_MLP,),
        needs=data_parallel,
    ),
    Fault(
        "reduce-scatter-nan",
        "one element of the first rank's shard is NaN",
        corrupting(lambda: on_rank(0, one_element(math.nan)), reduce_scatter),
        ("fsdp1_tp::test_parameter_groups",),
        needs=data_parallel,
    ),
    Fault(
        "all-gather-swapped",
        "FSDP's shards are gathered in the wrong order",
        corrupting(rotated, all_gather),
        ("fsdp1_tp::test_training_parity orig_params", "recipes::test_meta_device_init"),
        needs=data_parallel,
    ),
    Fault(
        "all-gather-stale",
        "FSDP keeps gathering the weights of the first step",
        corrupting(stale, all_gather),
        (_MLP, "recipes::test_mixed_precision"),
        needs=data_parallel,
        general=True,
    ),
    Fault(
        "large-all-gather-one-element",
        "one element of an all-gather of over 4 MiB changes sign, on the last rank",
        corrupting(lambda: on_rank(-1, if_over(4 << 20, one_element(-1))), all_gather),
        (f"{_LARGE} fsdp2",),
        needs=data_parallel,
    ),
    Fault(
        "ddp-large-bucket-one-element",
        "one element of a DDP bucket of over 4 MiB is 1% too large",
        corrupting(lambda: if_over(4 << 20, one_element(1.01)), ddp_all_reduce),
        (f"{_LARGE} ddp",),
        needs=data_parallel,
    ),
    Fault(
        "tp-large-all-reduce-one-element",
        "one element of a TP all-reduce of over 4 MiB is 1% too large",
        corrupting(lambda: if_over(4 << 20, one_element(1.01)), tp("all-reduce")),
        (f"{_LARGE} -tp]",),
        needs=tensor_parallel,
    ),
    Fault(
        "ddp-all-reduce-sums",
        "DDP sums where it should average",
        corrupting(summed, ddp_all_reduce),
        ("ddp_tp::test_training_parity", "ddp_tp::test_state_dict"),
        needs=data_parallel,
        general=True,
    ),
    Fault(
        "ddp-all-reduce-dropped",
        "each DDP replica keeps its own gradient",
        corrupting(unreduced, ddp_all_reduce),
        (
            "ddp_tp::test_options bucket_view",
            "ddp_tp::test_options static_graph",
            "ddp_tp::test_no_sync",
            "recipes::test_replicate ddp",
        ),
        needs=data_parallel,
    ),
    Fault(
        "replica-all-reduce-dropped",
        "the replicas of HSDP and of `replicate` keep their own gradients",
        corrupting(unreduced, all_reduce),
        ("hybrid::test_hsdp", "hybrid::test_hsdp_tp", "recipes::test_replicate fsdp"),
        needs=data_parallel,
    ),
    Fault(
        "tp-all-reduce-dropped",
        "TP's partial sums are never added up",
        corrupting(unreduced, tp("all-reduce")),
        ("fsdp1_tp::test_training_parity input_reshard",),
        needs=tensor_parallel,
        general=True,
    ),
    Fault(
        "tp-all-reduce-in-bfloat16",
        "TP's float32 sums travel as bfloat16",
        corrupting(lambda: rounded(torch.bfloat16), tp("all-reduce")),
        ("ddp_tp::test_training_parity",),
        needs=tensor_parallel,
    ),
    Fault(
        "tp-all-gather-swapped",
        "the pieces of a sequence are gathered in the wrong order",
        corrupting(rotated, tp("all-gather")),
        ("recipes::test_loss_parallel",),
        needs=tensor_parallel,
    ),
    Fault(
        "tp-reduce-scatter-scaled",
        "sequence parallel's sums are 1% too large, on the first rank",
        corrupting(lambda: on_rank(0, scaled(1.01)), tp("reduce-scatter")),
        ("fsdp2_tp::test_transformer_parity largest_dim",),
        needs=tensor_parallel,
    ),
    Fault(
        "pipeline-one-element",
        "one element of each message between stages is 1% too large",
        corrupting(lambda: one_element(1.01), pipeline_send),
        ("hybrid::test_pipeline 1f1b",),
    ),
    Fault(
        "broadcast-lost",
        "the second rank gets zeros from a broadcast",
        corrupting(lambda: on_rank(1, scaled(0)), broadcast),
        ("fsdp2_tp::test_full_state_dict",),
        needs=several_ranks,
    ),
)

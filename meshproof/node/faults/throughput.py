"""Faults that make training slow, or fast and useless."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from meshproof.node.faults.changes import scaled
from meshproof.node.faults.injection import (
    Fault,
    Injection,
    data_parallel,
    is_rank,
    judges_device_speed,
    several_ranks,
    tensor_parallel,
)
from meshproof.node.faults.kernels import KernelFault
from meshproof.node.faults.messages import (
    all_gather,
    corrupting,
    on_rank,
    one_bit,
    reduce_scatter,
    rounded,
    summed,
    tp,
)
from meshproof.testing.throughput.replicas import sums_in_one_order
from meshproof.testing.torch_dispatch import Call, beneath_kernel
from meshproof.testing.training.layouts import split_world

_COMPUTE, _PARITY, _TOKENS = (f"throughput::test_{n}" for n in ("compute", "parity", "tokens"))


def _half_speed(injection: Injection) -> None:
    def twice(_: Call, real: Callable[[], Any]) -> Any:
        injection.triggered = True
        real()
        return real()

    injection.pinned_to = (dist.get_world_size() - 1, "")
    if is_rank(-1):
        injection.enter_context(beneath_kernel("aten.mm.default", injection.device, twice))


FAULTS = (
    Fault(
        "half-speed",
        "the last rank's products take twice as long",
        _half_speed,
        (_COMPUTE,),
        needs=several_ranks,
        judged=judges_device_speed,
    ),
    Fault(
        "silu-doubled",
        "SiLU in bfloat16 gives twice its value, on every rank",
        KernelFault("aten.silu.default", scaled(2, slice(None)), torch.bfloat16).inject,
        (_COMPUTE,),
    ),
    Fault(
        "mixed-precision-sums",
        "FSDP sums the gradients of a model in bfloat16, where it should average",
        corrupting(summed, reduce_scatter),
        (f"{_PARITY} bfloat16",),
        needs=data_parallel,
    ),
    Fault(
        "reduce-scatter-in-bfloat16",
        "FSDP's float32 gradients travel as bfloat16",
        corrupting(lambda: rounded(torch.bfloat16), reduce_scatter),
        (f"{_PARITY} float32",),
        needs=data_parallel,
    ),
    Fault(
        "gathered-weights-one-bit",
        "one bit is flipped in each set of weights that the last rank gathers",
        corrupting(lambda: on_rank(-1, one_bit()), all_gather),
        (_TOKENS,),
        needs=data_parallel,
    ),
    Fault(
        "norm-gradients-one-bit",
        "one bit is flipped in each of TP's all-reduces on the last rank, so the norms drift apart",
        corrupting(lambda: on_rank(-1, one_bit()), tp("all-reduce")),
        (_TOKENS,),
        needs=tensor_parallel,
        judged=lambda world, _: sums_in_one_order(
            split_world(world.size, world.ranks_per_node)[0], world.device_backend
        ),
    ),
    Fault(
        "no-update",
        "no rank's optimizer changes anything",
        lambda injection: injection.disable(torch.optim.AdamW, "step"),
        (_TOKENS,),
    ),
)

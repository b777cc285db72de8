"""Faults in which torch quietly does something other than it was asked."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
import torch.utils.checkpoint
from torch import Tensor
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from meshproof.node.faults.injection import (
    Fault,
    Inject,
    Injection,
    data_parallel,
    is_rank,
    several_ranks,
    tensor_parallel,
)
from meshproof.testing import torch_private
from meshproof.testing.training.task import in_reference


def _local_norm(injection: Injection) -> None:
    def norm(real: Any, gradients: list[DTensor], *a: Any, **k: Any) -> Tensor:
        injection.triggered = dist.get_world_size() > 1
        local = real([gradient.to_local() for gradient in gradients], *a, **k)
        return DTensor.from_local(local, gradients[0].device_mesh)

    injection.wrap_site("global norm", norm)


def _placement_ignored(injection: Injection) -> None:
    def place(real: Any, own: Any, parameter: Any, device: Any, chooser: Any, *a: Any) -> None:
        injection.triggered |= chooser is not None
        real(own, parameter, device, None, *a)

    injection.wrap_site("FSDP2 placement", place)


def _precision_ignored(injection: Injection) -> None:
    def make(real: Any, policy: MixedPrecisionPolicy, *_: Any, **__: Any) -> None:
        injection.triggered = True
        real(policy)

    injection.wrap(MixedPrecisionPolicy, "__init__", make)


def _extension_forgotten(injection: Injection) -> None:
    def choose(real: Any, state: Any, mesh: Any) -> Any:
        injection.triggered = torch_private.fsdp1_extension(real(state, mesh)) is not None
        return real(state, None)

    injection.wrap_site("FSDP1 extension", choose)


def _all_reduce_repeated(injection: Injection) -> None:
    def twice(real: Any, *a: Any, **k: Any) -> Any:
        injection.triggered = True
        real(*a, **k).clone()  # the copy waits for it
        return real(*a, **k)

    injection.wrap_site("TP all-reduce", twice)


def _generator_not_rewound(injection: Injection) -> None:
    injection.disable(torch, "set_rng_state")
    injection.disable(torch.utils.checkpoint, "set_device_states")


def _seed_differs(injection: Injection) -> None:
    def seed(real: Any, value: int) -> Any:
        injection.triggered = True
        return real(value + is_rank(-1))

    injection.wrap(torch, "manual_seed", seed)


def _dropout_off(injection: Injection) -> None:
    injection.replace(torch.nn.functional, "dropout", lambda values, *_, **__: values)


def _setting_scaled(name: str, factor: float) -> Inject:
    """In the first rank's optimizer. The reference's is spared."""

    def inject(injection: Injection) -> None:
        def before_step(optimizer: Optimizer, *_: Any) -> None:
            if dist.get_rank() == 0 and not in_reference() and not injection.triggered:
                for group in (each for each in optimizer.param_groups if each.get(name)):
                    group[name] *= factor
                    injection.triggered = True

        injection.callback(register_optimizer_step_pre_hook(before_step).remove)

    return inject


FAULTS = (
    Fault(
        "ddp-broadcast-dropped",
        "DDP's replicas do not start from the first one's weights",
        lambda injection: injection.disable(*torch_private.site("DDP's first broadcast")),
        ("ddp_tp::test_training_parity",),
        needs=data_parallel,
    ),
    Fault(
        "clipping-norm-local",
        "each rank clips by the norm of its own shards",
        _local_norm,
        ("recipes::test_gradient_clipping",),
        needs=several_ranks,
    ),
    Fault(
        "sync-stays-on",
        "FSDP2 reduces gradients although their sync was turned off",
        lambda injection: injection.disable(FSDPModule, "set_requires_gradient_sync"),
        ("recipes::test_gradient_accumulation",),
    ),
    Fault(
        "placement-ignored",
        "FSDP2 ignores `shard_placement_fn`",
        _placement_ignored,
        ("fsdp2_tp::test_transformer_parity largest_dim",),
    ),
    Fault(
        "mixed-precision-ignored",
        "FSDP2 computes in float32 when asked for bfloat16",
        _precision_ignored,
        ("recipes::test_mixed_precision",),
    ),
    Fault(
        "extension-forgotten",
        "FSDP1 takes a slice of a 2D mesh for a 1D mesh",
        _extension_forgotten,
        ("fsdp1_tp::test_extension slice]",),
    ),
    Fault(
        "tp-all-reduce-repeated",
        "TP issues each all-reduce twice",
        _all_reduce_repeated,
        ("fsdp2_tp::test_cpu_offload dp1-",),
        needs=lambda layout: layout.dp == 1 < layout.tp,
    ),
    Fault(
        "recomputation-draws-anew",
        "activation checkpointing does not rewind the random generator",
        _generator_not_rewound,
        ("recipes::test_dropout",),
    ),
    Fault(
        "seed-differs",
        "the last rank's random generator takes another seed",
        _seed_differs,
        ("recipes::test_dropout",),
    ),
    Fault(
        "tp-seed-differs",
        "the last rank of a TP group takes another seed than its peers",
        _seed_differs,
        ("recipes::test_dropout_masks",),
        needs=tensor_parallel,
    ),
    Fault("dropout-off", "dropout drops nothing", _dropout_off, ("recipes::test_dropout_masks",)),
    Fault(
        "update-lost",
        "the first rank's optimizer changes nothing",
        _setting_scaled("lr", 0.0),
        ("recipes::test_mixed_precision",),
    ),
    Fault(
        "no-sync-ignored",
        "DDP reduces gradients under `no_sync`",
        lambda injection: injection.disable(DistributedDataParallel, "no_sync", nullcontext()),
        ("ddp_tp::test_no_sync",),
        needs=data_parallel,
    ),
    Fault(
        "weight-decay-lost",
        "the first rank's optimizer applies no weight decay",
        _setting_scaled("weight_decay", 0.0),
        (
            "fsdp1_tp::test_parameter_groups",
            "recipes::test_frozen_parameters",
            "recipes::test_muon",
        ),
    ),
    Fault(
        "update-scaled",
        "the first rank's optimizer takes steps that are 1% too long",
        _setting_scaled("lr", 1.01),
        ("fsdp2_tp::test_mlp_parity dim17",),
        general=True,
    ),
)

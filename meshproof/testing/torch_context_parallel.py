"""torch's `context_parallel`, which is experimental, with the CPU's attention kernel added.

The private names here are those of torch 2.10 and later.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._context_parallel import _attention

_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_SEQUENCE = 2  # the dimension, in attention's tensors


@contextlib.contextmanager
def sharding(positions: Tensor, cp: DeviceMesh, rotation: str) -> Iterator[None]:
    """Cuts `positions`, a row, down to this rank's. Meanwhile, attention is torch's ring."""
    with (
        mock.patch.dict(_attention.custom_ops, dict.fromkeys((_FORWARD, _BACKWARD), _on_the_cpu)),
        mock.patch.object(_attention._cp_options, "rotate_method"),
    ):
        _attention.set_rotate_method(rotation)
        with context_parallel(
            cp, buffers=[positions], buffer_seq_dims=[1], no_restore_buffers={positions}
        ):
            yield


def _on_the_cpu(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[DTensor, ...]:
    """What torch does for each of CUDA's kernels."""
    mesh, names = args[0].device_mesh, (each.name for each in op._schema.arguments)
    local = (each.to_local() if isinstance(each, DTensor) else each for each in args)
    named = dict(zip(names, local, strict=False)) | kwargs
    ring: Any = _attention._templated_ring_attention
    if op is _BACKWARD:
        ring, named["grad_out_name"] = _attention._templated_ring_attention_backward, "grad_out"
    results = ring(mesh.get_group(), _SEQUENCE, op, **named)
    return tuple(DTensor.from_local(each, mesh, [Shard(_SEQUENCE)]) for each in results)

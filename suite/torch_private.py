"""Every use of an API that torch keeps private, each with the versions that have it.

One that is missing on a supported version is an error, never a skip.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement
from torch.distributed.tensor.placement_types import _StridedShard


def set_default_group_timeout(timeout: timedelta) -> None:
    """New groups, a mesh's too, do not inherit the world's timeout. torch 2.2 and later."""
    for name in ("default_pg_timeout", "default_pg_nccl_timeout"):
        if getattr(distributed_c10d, name) is not None:
            setattr(distributed_c10d, name, timeout)


def flight_records() -> list[dict[str, Any]]:
    """This rank's latest collectives, oldest first. torch 2.8 and later."""
    recorders = [torch._C._distributed_c10d._dump_fr_trace_json]  # type: ignore[attr-defined]
    if dist.is_nccl_available():
        recorders.append(torch._C._distributed_c10d._dump_nccl_trace_json)  # type: ignore[attr-defined]
    return [
        entry for dump in recorders for entry in json.loads(dump(True, False)).get("entries", [])
    ]


def joined_groups() -> dict[str, list[int]]:
    """The ranks of each group that this rank is in, by the group's name. torch 2.0 and later."""
    groups = list(distributed_c10d._world.pg_group_ranks.items())
    return {g.group_name: list(ranks) for g, ranks in groups if isinstance(g, dist.ProcessGroup)}


def is_strided(placement: Placement) -> bool:
    """How FSDP2 shards a dimension that TP has already cut. torch 2.5 and later."""
    return isinstance(placement, _StridedShard)


def stored_layout(parameter: Tensor) -> tuple[DeviceMesh, tuple[Placement, ...]] | None:
    """The layout of a TP parameter that DDP has turned into a plain tensor. torch 2.2 and later."""
    spec = getattr(parameter, "_st_info", None)
    return (spec.mesh, tuple(spec.placements)) if spec else None


@dataclass(frozen=True)
class FlatPiece:
    """The part of one original parameter that lies in this rank's FSDP1 flat parameter."""

    name: str
    flat: nn.Parameter
    original: nn.Parameter | None  # under `use_orig_params`, what the optimizer sees
    offset: int  # in the flat parameter's local shard
    start: int  # in the flattened original, after TP has cut it
    length: int
    group_size: int
    layout: tuple[DeviceMesh, tuple[Placement, ...]] | None


def flat_pieces(model: nn.Module) -> Iterator[FlatPiece]:
    """Unpack every FSDP1 flat parameter of a model. torch 2.2 and later."""
    for prefix, module in model.named_modules():
        handle = vars(module).get("_handle")
        if handle is None:
            continue
        flat = handle.flat_param
        for index, name in enumerate(flat._fqns):
            place, spec = flat._shard_param_infos[index], flat._param_extensions[index]
            yield FlatPiece(
                name=f"{prefix}.{name}".lstrip("."),
                flat=flat,
                original=flat._params[index] if flat._params else None,
                offset=place.offset_in_shard or 0,
                start=place.intra_param_start_idx or 0,
                length=place.numel_in_shard or 0,
                group_size=handle.world_size if handle.uses_sharded_strategy else 1,
                layout=(spec.mesh, tuple(spec.placements)) if spec else None,
            )

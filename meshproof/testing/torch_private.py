"""Every use of an API that torch keeps private, each with the versions that have it.

One that is missing on a supported version is an error, never a skip.
"""

import json
import os
import pickle
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import distributed_c10d
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map

_C10D: Any = torch._C._distributed_c10d


def set_default_group_timeout(timeout: timedelta) -> None:
    """New groups, a mesh's too, do not inherit the world's timeout. torch 2.2 and later."""
    for name in ("default_pg_timeout", "default_pg_nccl_timeout"):
        if getattr(distributed_c10d, name) is not None:
            setattr(distributed_c10d, name, timeout)


def has_lost_devices_to_a_fork() -> bool:
    """Whether torch would refuse this forked process its accelerators. torch 2.3 and later."""
    # Both by name: asking torch which one it has would start the driver.
    return bool(torch.cuda._is_in_bad_fork() or torch.xpu._is_in_bad_fork())


def recorded_backends() -> tuple[str, ...]:
    """Those whose flight recorder can be read. XCCL's came with torch 2.9."""
    return ("gloo", "nccl", *["xccl"] * hasattr(_C10D, "_dump_xccl_trace"))


def is_flight_recorded(device: torch.device) -> bool:
    """Whether the world's collectives on this device are. torch 2.0 and later."""
    assert dist.group.WORLD
    size = os.environ.get("TORCH_FR_BUFFER_SIZE", "")
    backend = dist.group.WORLD._get_backend(device).name()
    return size.isdecimal() and int(size) > 0 and backend in recorded_backends()


def flight_records() -> list[dict[str, Any]]:
    """This rank's latest collectives, each back end's oldest first. torch 2.8 and later."""
    dumps = [json.loads(_C10D._dump_fr_trace_json(True, False))]
    if dist.is_nccl_available():
        dumps.append(json.loads(_C10D._dump_nccl_trace_json(True, False)))
    if "xccl" in recorded_backends():
        dumps.append(pickle.loads(_C10D._dump_xccl_trace(True, False)))
    return [entry for dump in dumps for entry in dump.get("entries", [])]


def joined_groups() -> dict[str, list[int]]:
    """The ranks of each group that this rank is in, by the group's name. torch 2.0 and later."""
    groups = list(distributed_c10d._world.pg_group_ranks.items())
    return {g.group_name: list(ranks) for g, ranks in groups if isinstance(g, dist.ProcessGroup)}


def default_store() -> dist.Store:
    """torch 2.0 and later."""
    return distributed_c10d._get_default_store()


def group_among(
    ranks: Sequence[int], name: str, backend: str, seconds: float | None
) -> dist.ProcessGroup:
    """`new_group` needs every rank, or else reuses names, and meets the keys that they left in
    the store. torch 2.2 and later."""
    default = distributed_c10d.default_pg_timeout
    group: dist.ProcessGroup
    group, _ = distributed_c10d._new_process_group_helper(
        len(ranks),
        ranks.index(dist.get_rank()),
        list(ranks),
        dist.Backend(backend),
        default_store(),
        name,  # type: ignore[arg-type]
        timeout=timedelta(seconds=seconds) if seconds else default,
    )
    distributed_c10d._world.pg_group_ranks[group] = {rank: n for n, rank in enumerate(ranks)}
    return group


def forget_nccl_id(name: str, device: torch.device) -> None:
    """Remove the key through which the members of such a group met. torch 2.0 and later."""
    own = dist.PrefixStore(f"{name}/", default_store())
    dist.PrefixStore(f"{device.type}/", own).delete_key("0")


def abandon_group(group: dist.ProcessGroup) -> None:
    """Without waiting for work that may never end. torch 2.6 and later."""
    distributed_c10d._abort_process_group(group)


def float8_product(
    left: Tensor, right: Tensor, result: torch.dtype, scales: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """`right` is column-major. torch 2.5 and later, and 2.8 on the CPU."""
    of_left, of_right = scales or [torch.ones((), device=left.device)] * 2
    return torch._scaled_mm(left, right, of_left, of_right, out_dtype=result)


def all_to_all(
    rows: Tensor, sizes_in: list[int] | None, sizes_out: list[int] | None, group: dist.ProcessGroup
) -> Tensor:
    """With a backward pass. Without sizes, the splits are equal. torch 2.4 and later."""
    return function("all-to-all")(rows, sizes_in, sizes_out, group)  # type: ignore[no-any-return]


def seed_dtensors(seed: int, mesh: DeviceMesh) -> None:
    """Or the first random op broadcasts on a device that torch guesses. torch 2.11 and later."""
    from torch.distributed.tensor._random import manual_seed

    manual_seed(seed, mesh)


def split_factor(placement: Placement) -> int:
    """The number of parts of a dimension that are each sharded. torch 2.5 and later."""
    return int(placement.split_factor) if isinstance(placement, _StridedShard) else 1


def version_of(tensor: Tensor) -> int:
    """It rises with each change in place. torch 2.0 and later."""
    return 0 if tensor.is_inference() else tensor._version


def views_a_parameter(tensor: Tensor) -> bool:
    """torch 2.0 and later."""
    return type(tensor) is nn.Parameter or type(tensor._base) is nn.Parameter


def copy_unobserved(tensor: Tensor) -> Tensor:
    """Selective checkpointing would expect the copy again as it recomputes. torch 2.0 and later."""
    with _disable_current_modes():
        return tensor.detach().clone()


def dispatching(run: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> TorchDispatchMode:
    """While entered, `run` calls each operator. Compiled code stays so. torch 2.10 and later."""

    class Dispatching(TorchDispatchMode):
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return run(op, args, kwargs or {})

    return Dispatching()  # type: ignore[no-untyped-call]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """Over the containers that torch knows. torch 2.0 and later."""
    return tree_map(change, tree)


def changes_first_argument(op: Any) -> bool:
    """torch 2.0 and later."""
    first = op._schema.arguments[0].alias_info if op._schema.arguments else None
    return bool(first and first.is_write)


def finished_future(result: Any) -> torch.futures.Future[Any]:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(result)
    return future


def finished_collective(op: Any, tensors: Any) -> Any:
    """What an operator of `c10d` returns, with nothing to wait for. torch 2.6 and later."""
    work = _C10D._create_work_from_future(finished_future(tensors)).boxed()
    return (None, work, (tensors, work))[len(op._schema.returns)]


def fsdp2_meshes(module: Any) -> list[DeviceMesh]:
    """Those over which it reduces its gradients. torch 2.4 and later, at first with one group."""
    state = module._get_fsdp_state()
    several = hasattr(state, "_fsdp_param_groups")
    groups = state._fsdp_param_groups if several else [state._fsdp_param_group]
    return [group.mesh_info.mesh for group in groups if group]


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

    @property
    def holder(self) -> nn.Parameter:
        """The one that has the gradient and the optimizer's state."""
        return self.flat if self.original is None else self.original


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


def fsdp1_extension(model: nn.Module) -> object:
    """What FSDP1 uses to flatten and rebuild DTensors, if anything. torch 2.2 and later."""
    return vars(model)["_fsdp_extension"]


def step_in_backward(model: nn.Module, make: Callable[[list[nn.Parameter]], object]) -> None:
    """Have FSDP1 run an optimizer for each parameter in the backward pass. torch 2.1 and later."""
    from torch.distributed.optim import _apply_optimizer_in_backward

    factory: Any = make  # called as an optimizer's class is
    _apply_optimizer_in_backward(factory, model.parameters(), {}, register_hook=False)


def within_compiled(model: nn.Module) -> set[nn.Module]:
    """The submodules of those that are compiled, in place or not. torch 2.2 and later."""
    outer = [each._orig_mod for each in model.modules() if "_orig_mod" in each._modules]
    outer += [each for each in model.modules() if each._compiled_call_impl]
    return {inner for each in outer for inner in list(each.modules())[1:]}  # type: ignore[union-attr]


def greet_only_other_ranks(stage: Any) -> None:
    """torch 2.11 has a pipeline's stage greet a neighbour on its own rank, which gloo refuses."""
    greetings = stage._get_init_p2p_neighbors_ops
    stage._get_init_p2p_neighbors_ops = lambda: [
        each for each in greetings() if each.peer != dist.get_rank()
    ]


def recomputed(module: nn.Module, **options: Any) -> nn.Module:
    """The module under non-reentrant activation checkpointing. torch 2.1 and later."""
    return checkpoint_wrapper(module, **options)


def replicate_with_ddp(model: nn.Module, mesh: DeviceMesh) -> None:
    """The composable `replicate` that is built on DDP. torch 2.2 and later."""
    from torch.distributed._composable.replicate import replicate

    replicate(model, device_mesh=mesh)


def replicate_with_fsdp(model: nn.Module, mesh: DeviceMesh) -> None:
    """The composable `replicate` that is built on FSDP2. torch 2.11 and later."""
    from torch.distributed._composable.replicate_with_fsdp import replicate

    replicate(model, mesh=mesh)


# Where `selftest` injects its faults. Of two names, the second is that of torch 2.12 and earlier.
_FUNCTIONAL = "torch.distributed._functional_collectives"
_FSDP2_PARAMETER = "torch.distributed.fsdp._fully_shard._fsdp_param:FSDPParam"
_STAGE = "torch.distributed.pipelining.stage:_PipelineStageBase"
_SITES = {
    "all-gather": ("torch.distributed", "all_gather_single", "all_gather_into_tensor"),
    "reduce-scatter": ("torch.distributed", "reduce_scatter_single", "reduce_scatter_tensor"),
    "TP all-reduce": (_FUNCTIONAL, "all_reduce"),
    "TP all-gather": (_FUNCTIONAL, "all_gather_single", "all_gather_tensor"),
    "TP reduce-scatter": (_FUNCTIONAL, "reduce_scatter_single", "reduce_scatter_tensor"),
    "all-to-all": (_FUNCTIONAL, "all_to_all_single_autograd"),
    "ring rotation": (_FUNCTIONAL, "permute_tensor"),
    "pipeline messages": ("torch.distributed.pipelining.schedules", "_batch_p2p"),
    "pipeline weights": ("torch.distributed.pipelining.stage", "stage_backward_weight"),
    "pipeline step": (_STAGE, "clear_runtime_states"),
    "pipeline scaling": (_STAGE, "scale_grads"),
    "DDP's first broadcast": ("torch.nn.parallel.distributed", "_sync_module_states"),
    "FSDP1 extension": ("torch.distributed.fsdp.fully_sharded_data_parallel", "_init_extension"),
    "FSDP1 state shard": ("torch.distributed.tensor.parallel.fsdp", "_chunk_dtensor"),
    "FSDP2 placement": (_FSDP2_PARAMETER, "_init_sharded_param"),
    "Muon": ("torch.optim._muon", "_zeropower_via_newtonschulz"),
    "kept activation": ("torch.utils.checkpoint:_VersionWrapper", "get_val"),
    "float8 product": ("torch", "_scaled_mm"),
    "global norm": ("torch.nn.utils.clip_grad", "_get_total_norm"),
}


def site(name: str) -> tuple[object, str]:
    """The object and the attribute to replace. torch 2.11 and later."""
    path, *attributes = _SITES[name]
    owner = pkgutil.resolve_name(path)
    return owner, next((each for each in attributes if hasattr(owner, each)), attributes[0])


def function(name: str) -> Any:
    """One of those that torch has renamed."""
    return getattr(*site(name))

"""Faults in saving and loading."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint import DefaultLoadPlanner, DefaultSavePlanner, FileSystemReader
from torch.distributed.checkpoint.staging import DefaultStager
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from meshproof.node.faults.injection import Fault, Injection
from meshproof.testing.torch_private import finished_future

_RESUME = "fsdp2_tp::test_checkpoint_resume"


def _nothing_read(injection: Injection) -> None:
    injection.disable(FileSystemReader, "read_data", finished_future(None))


def _lowest_bit_flipped(injection: Injection) -> None:
    def commit(real: Any, planner: Any, item: Any, tensor: Tensor) -> None:
        if (
            dist.get_rank() == 0
            and not injection.triggered
            and item.dest_index.fqn.endswith("exp_avg")
        ):
            changed = tensor.clone()
            changed.view(torch.int32)[(0,) * tensor.dim()] ^= 1
            injection.overwrite(tensor, changed)
        real(planner, item, tensor)

    injection.wrap(DefaultLoadPlanner, "commit_tensor", commit)


def _saved_in_bfloat16(injection: Injection) -> None:
    def resolve(real: Any, planner: Any, item: Any) -> Any:
        data = real(planner, item)
        if isinstance(data, Tensor):
            data = data.clone()
            injection.overwrite(data, data.bfloat16().to(data.dtype))
        return data

    injection.wrap(DefaultSavePlanner, "resolve_data", resolve)


def _not_staged(injection: Injection) -> None:
    injection.replace(DefaultStager, "stage", lambda _, state_dict, **__: state_dict)


def _step_count_lost(injection: Injection) -> None:
    def load(real: Any, optimizer: Optimizer, state_dict: Any) -> None:
        real(optimizer, state_dict)
        for state in optimizer.state.values():
            if "step" in state:
                injection.overwrite(state["step"], torch.zeros_like(state["step"]))

    injection.wrap(Optimizer, "load_state_dict", load)


def _state_reversed(injection: Injection) -> None:
    def cut(real: Any, *a: Any, **k: Any) -> DTensor:
        shard: DTensor = real(*a, **k)
        with torch.no_grad():
            injection.overwrite(shard.to_local(), shard.to_local().flip(tuple(range(shard.dim()))))
        return shard

    injection.wrap_site("FSDP1 state shard", cut)


FAULTS = (
    Fault(
        "checkpoint-not-read",
        "DCP's load reads nothing",
        _nothing_read,
        (f"{_RESUME} same", "fsdp1_tp::test_full_state_dict model", "ddp_tp::test_save_and_load"),
    ),
    Fault(
        "checkpoint-one-bit",
        "the lowest bit of one of Adam's moments is flipped as the first rank reads it",
        _lowest_bit_flipped,
        (f"{_RESUME} new",),
    ),
    Fault(
        "checkpoint-in-bfloat16",
        "DCP writes float32 tensors as bfloat16",
        _saved_in_bfloat16,
        ("checkpoint::test_resharding other_mesh",),
    ),
    Fault(
        "async-save-not-staged",
        "an async save writes the weights of the time it gets to them",
        _not_staged,
        ("checkpoint::test_async_save",),
    ),
    Fault(
        "model-not-loaded",
        "a model's `load_state_dict` does nothing",
        lambda injection: injection.disable(nn.Module, "load_state_dict"),
        ("fsdp1_tp::test_load_state_dict uneven",),
    ),
    Fault(
        "optimizer-not-loaded",
        "an optimizer's `load_state_dict` does nothing",
        lambda injection: injection.disable(Optimizer, "load_state_dict"),
        (
            "fsdp1_tp::test_optim_state_dict load uneven",
            "fsdp1_tp::test_full_state_dict optimizer",
            "ddp_tp::test_save_and_load",
        ),
    ),
    Fault(
        "optimizer-step-count-lost",
        "a loaded optimizer counts its steps from zero",
        _step_count_lost,
        ("fsdp2_tp::test_full_state_dict", "checkpoint::test_resharding other_mesh"),
    ),
    Fault(
        "state-dict-reversed",
        "FSDP1's sharded state dicts hold each shard backwards",
        _state_reversed,
        ("fsdp1_tp::test_state_dict uneven", "fsdp1_tp::test_optim_state_dict read uneven"),
    ),
)

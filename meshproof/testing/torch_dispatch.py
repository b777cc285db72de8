"""The private APIs of torch's dispatcher, which sees each operation. torch 2.11 and later."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd.graph import _engine_run_backward
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from meshproof.core.records import Phase

_PLAIN = {Tensor, torch.nn.Parameter}
_active_mode = torch._C._get_dispatch_mode
_graph_task, _has_gradients = torch._C._current_graph_task_id, torch.is_grad_enabled
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_FORWARD, _BACKWARD, _UPDATE = Phase.FORWARD, Phase.BACKWARD, Phase.UPDATE  # quicker to look up
_DEVICE = "torch.device"
# These leave memory as they find it, or only say where a tensor lies.
_NO_VALUES = ("empty", "new_empty", "_unsafe_view", "resize", "set_", "record_stream", "lift_fresh")


@dataclass(frozen=True)
class Operator:
    """An overload of one of torch's operators, such as `aten.add.Tensor`."""

    overload: Any
    name: str  # without the overload
    computes: bool  # it is no view, and it gives its outputs values
    is_random: bool
    written: tuple[tuple[int, str], ...]  # the positions and names of the arguments it writes to
    arguments: tuple[str, ...]


_OPERATORS: dict[int, Operator] = {}  # by an overload's id, since Python computes its hash


def operator_of(overload: Any) -> Operator:
    return _OPERATORS.get(id(overload)) or _OPERATORS.setdefault(id(overload), _described(overload))


def _described(overload: Any) -> Operator:
    name, arguments = str(overload.overloadpacket), overload._schema.arguments
    space, _, own_name = name.partition(".")
    is_view = overload.is_view or torch.Tag.inplace_view in overload.tags
    return Operator(
        overload,
        name,
        computes=space == "aten" and not is_view and not own_name.startswith(_NO_VALUES),
        # Attention has the tag for its dropout, which is an argument.
        is_random=torch.Tag.nondeterministic_seeded in overload.tags and "attention" not in name,
        written=tuple((n, each.name) for n, each in enumerate(arguments) if each.is_write),
        arguments=tuple(each.name for each in arguments),
    )


@dataclass(slots=True)  # to freeze it would cost more than a small operation
class Call:
    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.operator.overload._op(*self.args, **self.kwargs)

    def outputs(self, result: Any) -> list[Tensor]:
        """What it returned, and what it wrote in place."""
        if type(result) in _PLAIN and len(self.operator.written) < 2:
            return [result]
        written = [self.named(name) for _, name in self.operator.written]
        return list({id(each): each for each in tensors_in((result, written))}.values())

    def inputs(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def named(self, argument: str) -> Any:
        given = dict(zip(self.operator.arguments, self.args, strict=False))
        return (given | self.kwargs).get(argument)

    def mapped(self, change: Callable[[Any], Any]) -> "Call":
        """With each argument changed, those in lists too."""
        return Call(self.operator, *tree_map(change, (self.args, self.kwargs)))

    def copied(self) -> "Call":
        return self.mapped(lambda each: each.detach().clone() if isinstance(each, Tensor) else each)

    def packed(self) -> tuple[str, Any]:
        """As `torch.load` takes it with `weights_only`."""

        def packed(each: Any) -> Any:
            if isinstance(each, torch.dtype | torch.layout | torch.memory_format):
                return str(each)
            if isinstance(each, torch.device):
                return _DEVICE if each.type != "cpu" else "torch.cpu"
            return each.detach().cpu() if isinstance(each, Tensor) else each

        call = self.mapped(packed)
        return str(self.operator.overload), (call.args, call.kwargs)

    @staticmethod
    def unpacked(packed: tuple[str, Any], device: torch.device) -> "Call":
        def unpacked(each: Any) -> Any:
            if isinstance(each, str) and each.startswith("torch."):
                named = {_DEVICE: device, "torch.cpu": torch.device("cpu")}
                return named.get(each) or getattr(torch, each.removeprefix("torch."))
            return each.to(device) if isinstance(each, Tensor) else each

        return Call(operator_of(overload_named(packed[0])), *packed[1]).mapped(unpacked)

    def place_of(self, output: Tensor, result: Any) -> int:
        """Among the leaves of `(result, args, kwargs)`."""
        leaves = tree_leaves((result, self.args, self.kwargs))
        return next(n for n, each in enumerate(leaves) if each is output)


def tensors_in(nested: Any) -> list[Tensor]:
    """The dispatcher has only these containers, and a pytree costs more than most operations."""
    if isinstance(nested, Tensor):
        return [nested]
    if isinstance(nested, dict):
        nested = list(nested.values())
    is_sequence = isinstance(nested, (list, tuple))
    return [tensor for each in nested for tensor in tensors_in(each)] if is_sequence else []


def has_values(tensor: Tensor) -> bool:
    """FSDP frees the memory of tensors that it keeps."""
    dense = tensor.layout is torch.strided and not tensor.is_meta
    return dense and (tensor.numel() == 0 or tensor.untyped_storage().nbytes() > 0)


class Watching(TorchDispatchMode):
    """While entered, `run` makes every call on plain tensors, such as a DTensor's local ones."""

    def __init__(self, run: Callable[[Call], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._run = run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it would cost more than most calls; `run` sees to it, if it has to

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # DTensor works out shapes on tensors that have no values.
        if FakeTensor in types or _active_mode(_FAKE):
            return op(*args, **(kwargs or {}))
        if types and not _PLAIN.issuperset(types):
            return NotImplemented
        return self._run(Call(operator_of(op), args, kwargs or {}))


class WatchingValues(Watching):
    """For work on plain tensors alone. `run` makes only the calls that compute."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator = _OPERATORS.get(id(op)) or operator_of(op)
        if operator.computes:
            return self._run(Call(operator, args, kwargs or {}))
        return op._op(*args, **kwargs) if kwargs else op._op(*args)


def backward(result: Tensor, gradient: Tensor, retain_graph: bool) -> None:
    """`Tensor.backward` without its checks of the arguments, which cost as much as a kernel."""
    _engine_run_backward(
        (result,),
        (gradient,),
        retain_graph,
        False,
        (),
        allow_unreachable=True,
        accumulate_grad=True,
    )


def in_backward() -> bool:
    return _graph_task() != -1


def phase() -> Phase:
    """An optimizer steps with gradients switched off."""
    return _BACKWARD if _graph_task() != -1 else _FORWARD if _has_gradients() else _UPDATE


def overload_named(name: str) -> Any:
    """From `aten.add.Tensor`, or `aten.mm` for the default one."""
    space, operator, overload = [*name.split("."), "default"][:3]
    return getattr(getattr(getattr(torch.ops, space), operator), overload)


@contextlib.contextmanager
def beneath_kernel(
    name: str, device: torch.device, run: Callable[[Call, Callable[[], Any]], Any]
) -> Iterator[None]:
    """`run` takes the place of the device's kernel, and gets a function that runs the real one."""
    overload = overload_named(name)
    key = torch._C._dispatch_key_for_device(device.type)
    real = torch.library.get_kernel(overload, key)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        args = _with_numbers_as_tensors(overload, args)
        call = Call(operator_of(overload), args, kwargs)
        return run(call, lambda: real.call_boxed(keys, *args, **kwargs))

    with torch.library._scoped_library(overload.namespace, "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it overrides a kernel
            library.impl(overload, kernel, key, with_keyset=True)
        yield


def _with_numbers_as_tensors(overload: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """torch hands Python the number of `x + 1` as a number, and a kernel takes only a tensor."""
    beside = next((each for each in args if isinstance(each, Tensor)), None)

    def as_tensor(number: float) -> Tensor:
        wide = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
        if beside is None or torch.result_type(beside, wide) == torch.result_type(beside, number):
            return wide
        return torch.tensor(number, dtype=torch.result_type(beside, number))

    return tuple(
        as_tensor(each) if isinstance(each, int | float) and str(taken.type) == "Tensor" else each
        for each, taken in zip(args, overload._schema.arguments, strict=False)
    )


def group_of(call: Call) -> dist.ProcessGroup:
    """Of a collective, functional or not."""
    if (boxed := call.named("process_group")) is not None:
        return dist.ProcessGroup.unbox(boxed)
    group: Any = call.named("group_name")
    is_resolved = isinstance(group, dist.ProcessGroup)
    return group if is_resolved else dist.distributed_c10d._resolve_process_group(group)


def finish(result: Any) -> None:
    """Wait for the collective that gave this result."""
    if isinstance(result, Tensor):
        torch.ops._c10d_functional.wait_tensor(result)
    elif (work := dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)) is not None:
        work.wait()


def reduction_of(call: Call) -> str:
    """`sum`, `avg` or something else."""
    reduction = call.named("reduce_op")
    if isinstance(reduction, str):
        return reduction
    return str(dist.ReduceOp.RedOpType(reduction.op()).name).lower()

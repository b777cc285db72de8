"""Runs a user's code as a world of one, so that the reference never communicates.

With the real collectives it would repeat their bugs, and need a back end for the CPU.
"""

import contextlib
import inspect
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.optim import Optimizer

from meshproof.testing import torch_private
from meshproof.testing.training.check.trees import mapped, tensors_in

_COPYING = ("allgather", "alltoall", "reduce_scatter", "gather", "scatter")  # others are in place
_FUNCTIONAL = ("all_", "reduce_scatter", "broadcast")


class Alone:
    def __init__(self) -> None:
        self.communicated = False

    @contextlib.contextmanager
    def applied(self, optimizers_only: bool = False) -> Iterator[None]:
        """With `optimizers_only`, other code learns the true size, as for a learning rate."""
        threads = {threading.get_ident()}

        def answering(real: Callable[..., int], answer: int) -> Callable[..., int]:
            def ask(*args: Any, **kwargs: Any) -> int:
                alone = threading.get_ident() in threads
                if alone and (not optimizers_only or _in_optimizer()):
                    return answer
                return real(*args, **kwargs)

            return ask

        with contextlib.ExitStack() as stack:
            stack.callback(threads.clear)  # a module imported meanwhile may keep `ask`
            if dist.is_initialized():
                for owner, name, answer in (
                    (dist.ProcessGroup, "size", 1),  # which `get_world_size` asks
                    (dist, "get_rank", 0),
                    (DeviceMesh, "size", 1),
                    (DeviceMesh, "get_local_rank", 0),
                ):
                    patched = answering(getattr(owner, name), answer)
                    stack.enter_context(mock.patch.object(owner, name, patched))
                stack.enter_context(torch_private.dispatching(self._run))
            yield

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "c10d" not in op.namespace:
            return op(*args, **kwargs)
        name = op.overloadpacket.__name__
        if "send" in name or "recv" in name or "p2p" in name:
            raise RuntimeError("a world of one has no other rank to send to")
        if op.namespace != "c10d":
            if not name.startswith(_FUNCTIONAL):
                return op(*args, **kwargs)
            self.communicated = True
            if "out" in kwargs:
                return kwargs["out"].copy_(args[0])
            return args[0] if name.endswith("_") else mapped(args[0], Tensor.clone)
        self.communicated = True
        if name.lstrip("_").startswith(_COPYING):
            _copy(args[0], args[1])
        return torch_private.finished_collective(op, args[0])


def _copy(outputs: Any, inputs: Any) -> None:
    targets, sources = ([each for _, each in tensors_in(tree, "")] for tree in (outputs, inputs))
    if [each.numel() for each in targets] != [each.numel() for each in sources]:
        raise RuntimeError("a collective is sized for several ranks, in a world of one")
    for target, source in zip(targets, sources, strict=True):
        target.detach().copy_(source.detach().reshape(target.shape))


def _in_optimizer() -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    return any(isinstance(frame.f_locals.get("self"), Optimizer) for frame, _ in frames)

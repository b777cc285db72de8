"""Records what goes into and out of every module, and the gradients that come back."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from meshproof.testing import torch_private
from meshproof.testing.training.shards import plain_modules


class Call(NamedTuple):
    module: str
    number: int  # a module may run more than once in a pass


class Port(NamedTuple):
    """The first floating-point tensor that a call takes, or that it gives."""

    call: Call
    is_output: bool


class Trace:
    """One forward pass, and the backward pass that follows it.

    Without `copies` it costs almost nothing, and loses the tensors that are later changed in place.
    """

    def __init__(self, copies: bool) -> None:
        self.callers: dict[Call, Call | None] = {}
        self.calls: Counter[str] = Counter()
        self.running: list[Call] = []
        self.values: dict[Port, Tensor] = {}  # in the order of execution
        self.gradients: dict[Port, Tensor] = {}
        # In the order of execution: the ports that one tensor passed, or the name of a parameter.
        self.backward: list[list[Port] | str] = []
        self._copies = copies
        self._versions: dict[int, int] = {}
        self._ports: dict[tuple[int, int], tuple[Tensor, list[Port]]] = {}

    def is_intact(self, tensor: Tensor) -> bool:
        return self._copies or self._versions[id(tensor)] == torch_private.version_of(tensor)

    def enclosing(self, call: Call | None) -> Iterator[Call]:
        """The call itself, then its caller, and so on."""
        while call is not None:
            yield call
            call = self.callers[call]

    def enter(self, module: str, arguments: Iterable[object]) -> None:
        call = Call(module, self.calls[module])
        self.calls[module] += 1
        self.callers[call] = self.running[-1] if self.running else None
        self.running.append(call)
        self._record(Port(call, False), arguments)

    def leave(self, module: str, output: object) -> None:
        if not any(call.module == module for call in self.running):
            return  # a graph break can leave one of a module's two hooks in compiled code
        while (call := self.running.pop()).module != module:
            pass
        if self.running:  # the model's own output is compared in any case
            parts = output.values() if isinstance(output, Mapping) else output
            several = isinstance(output, Mapping | tuple | list)
            self._record(Port(call, True), parts if several else (output,))  # type: ignore[arg-type]

    def _record(self, port: Port, candidates: Iterable[object]) -> None:
        for tensor in candidates:
            if isinstance(tensor, Tensor) and tensor.is_floating_point():
                break
        else:
            return
        if torch_private.views_a_parameter(tensor):  # whose memory FSDP may free
            return
        key = id(tensor), torch_private.version_of(tensor)
        if seen := self._ports.get(key):
            self.values[port] = self.values[seen[1][0]]
            seen[1].append(port)
            return
        self._ports[key] = tensor, (ports := [port])
        self.values[port] = self._kept(tensor)
        if tensor.requires_grad and not tensor.is_leaf:
            tensor.register_hook(functools.partial(self._on_gradient, ports))

    def _on_gradient(self, ports: list[Port], gradient: Tensor | None) -> None:
        if gradient is not None:
            self.backward.append(ports)
            self.gradients.update(dict.fromkeys(ports, self._kept(gradient)))

    def _kept(self, tensor: Tensor) -> Tensor:
        if self._copies:
            return torch_private.copy_unobserved(tensor)
        self._versions[id(tensor)] = torch_private.version_of(tensor)
        return tensor

    def end_forward(self) -> None:
        self._ports.clear()

    def forget(self) -> None:
        """Without copies, its hooks and tensors refer to each other, unseen by the collector."""
        self.values.clear()
        self.gradients.clear()


class Tracer:
    """Hooks on a model's modules, for as long as it is entered. Compiled code is not traced."""

    def __init__(self, model: nn.Module, copies: bool) -> None:
        self._model, self._copies = model, copies
        self._hooks = contextlib.ExitStack()
        self._recording = False
        self.trace = Trace(copies)  # the latest

    def __enter__(self) -> "Tracer":
        # torch 2.11 cannot compile a module whose hooks were put out of order.
        compiled = torch_private.within_compiled(self._model)
        for name, module in plain_modules(self._model).items():
            # A scripted one takes no hooks.
            if not isinstance(module, torch.jit.ScriptModule) and module not in compiled:
                # Outside the hooks of TP and FSDP, so that their collectives count as the module's.
                before = functools.partial(self._before, name)
                pre_hook = module.register_forward_pre_hook(before, prepend=True, with_kwargs=True)
                self._hooks.enter_context(pre_hook)
                after = functools.partial(self._after, name)
                self._hooks.enter_context(module.register_forward_hook(after))
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()
        self._release()

    @contextlib.contextmanager
    def forward_pass(self) -> Iterator[Trace]:
        """What is recomputed in the backward pass is not recorded again."""
        self._release()
        self.trace, self._recording = Trace(self._copies), True
        try:
            yield self.trace
        finally:
            self._recording = False
            self.trace.end_forward()

    def watch_parameters(self) -> None:
        """Note when each gets its gradient. For the reference, whose parameters stay in place."""
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad:
                hook = parameter.register_hook(
                    lambda _, name=name: self.trace.backward.append(name)
                )
                self._hooks.enter_context(hook)

    def _release(self) -> None:
        if not self._copies:
            self.trace.forget()

    def _before(self, name: str, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        if not torch.compiler.is_compiling() and self._recording:
            self.trace.enter(name, itertools.chain(args, kwargs.values()))

    def _after(self, name: str, _: nn.Module, __: object, output: object) -> None:
        if not torch.compiler.is_compiling() and self._recording:
            self.trace.leave(name, output)

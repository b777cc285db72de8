"""Runs a piece of the work, and takes a digest of each operation's outputs."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from meshproof.core.records import Location, Phase
from meshproof.testing import devices, torch_dispatch
from meshproof.testing.sdc.copies import Copies, Copy
from meshproof.testing.sdc.digest import digest, readable, weights_on
from meshproof.testing.sdc.work import Piece
from meshproof.testing.torch_dispatch import Call, Operator


@dataclass(slots=True)
class Output:
    """One tensor that one operation gave."""

    operator: Operator
    call: int  # of this operator, in this piece, from 1
    index: int  # among the call's outputs
    step: int
    phase: Phase
    dtype: torch.dtype
    shape: torch.Size
    copy: Copy | None  # if there was room for it

    @property
    def values(self) -> Tensor | None:
        if not isinstance(self.copy, memoryview):
            return self.copy
        raw = torch.frombuffer(bytearray(self.copy), dtype=torch.uint8)
        return raw.view(self.dtype).view(self.shape)

    def location(self, piece: Piece) -> Location:
        precision = str(self.dtype).removeprefix("torch.")
        return Location(
            step=self.step if piece.is_training else None,
            phase=self.phase,
            operation=self.operator.name,
            precision="tf32" if piece.tf32 and self.dtype is torch.float32 else precision,
            shape=tuple(self.shape),
        )


@dataclass
class Trace:
    outputs: list[Output] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    error: Exception | None = None  # a wrong index, say, ended the piece early
    call: Call | None = None  # that gave the output which was asked for, with copies of its inputs
    place: int = 0  # of that output among the leaves of the call's result and arguments


class Tracer:
    def __init__(
        self, device: torch.device, room: int, warm_up: Callable[[], None] = lambda: None
    ) -> None:
        """It keeps copies of outputs, up to `room` bytes."""
        self._device, self._weights = device, weights_on(str(device))
        self._copies = Copies(device, room)
        self._warm_up = warm_up
        self.left_out: set[str] = set()  # operators that are not deterministic here

    def run(self, piece: Piece, examined: tuple[int, Output] | None = None) -> Trace:
        """With `examined`, it keeps only the output at that position, and its inputs."""
        trace, digests, calls = Trace(), list[Tensor | int](), defaultdict[int, int](int)
        step, stepped = 1, False

        def on_step() -> None:
            nonlocal stepped
            stepped = True

        def watch(call: Call) -> Any:
            """It calls few helpers, since on a CPU it costs as much as the operations do."""
            nonlocal step, stepped
            operator = call.operator
            number = calls[id(operator)] = calls[id(operator)] + 1
            phase = torch_dispatch.phase()
            if stepped and phase is Phase.FORWARD:
                step, stepped = step + 1, False
            if examined and (operator, number) == (examined[1].operator, examined[1].call):
                trace.call = call.copied()
            try:
                result = call.run()
            except RuntimeError as error:
                if "does not have a deterministic implementation" not in str(error):
                    raise
                result = self._leave_out(call)
            for index, output in enumerate(call.outputs(result)):
                if operator.name in self.left_out:
                    output.fill_(0)  # or all that follows would differ too
                    continue
                # Without dropout, attention leaves the state of its generator unwritten.
                unwritten = "attention" in operator.name and not output.is_floating_point()
                if unwritten or output.device != self._device or 0 in (shape := output.shape):
                    continue
                copy = None if examined else self._copies.add(output)
                if examined and examined[0] == len(digests):
                    trace.place, copy = call.place_of(output, result), output.clone()
                trace.outputs.append(
                    Output(operator, number, index, step, phase, output.dtype, shape, copy)
                )
                digests.append(self.digest(copy if type(copy) is memoryview else readable(output)))
            return result

        self._warm_up()
        try:
            with settings_of(piece), torch_dispatch.WatchingValues(watch):
                piece.run(on_step)
        except (RuntimeError, IndexError) as error:
            trace.error = error
        trace.digests = [int(each) for each in digests]  # the only wait for the device
        return trace

    def digest(self, values: Tensor | bytes | memoryview) -> Tensor | int:
        return digest(values, self._weights)

    def _leave_out(self, call: Call) -> Any:
        self.left_out.add(call.operator.name)
        torch.set_deterministic_debug_mode("default")
        try:
            return call.run()
        finally:
            torch.set_deterministic_debug_mode("error")


@contextlib.contextmanager
def settings_of(piece: Piece) -> Iterator[None]:
    cudnn = torch.backends.cudnn
    mode, benchmark = torch.get_deterministic_debug_mode(), cudnn.benchmark
    torch.set_deterministic_debug_mode("error")
    cudnn.benchmark = False  # it would choose kernels by their time
    if piece.tf32:
        devices.use_tf32()
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        cudnn.benchmark = benchmark
        devices.use_full_precision()

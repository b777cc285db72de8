"""Small faults beneath one device's kernels, of the kinds that defective GPUs have."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.core.rank_config import RankConfig
from meshproof.core.records import Phase
from meshproof.node.faults.changes import Change, changed, flip, scaled, stuck
from meshproof.node.faults.injection import Fault, Injection
from meshproof.testing import devices, torch_dispatch
from meshproof.testing.sdc.differences import bits_of
from meshproof.testing.torch_dispatch import Call
from meshproof.testing.world import World

_FEWEST_IN_A_MAJORITY = 3
Condition = Callable[[Call, Tensor], object]  # of a call and its first output


@dataclass(frozen=True)
class KernelFault:
    overload: str
    change: Change
    dtype: torch.dtype | None = None  # of the output; by default any of floats
    phase: Phase | None = None
    only_if: Condition = lambda *_: True
    every: int = 1  # it strikes in one of so many calls that meet the conditions
    once: bool = False

    def inject(self, injection: Injection) -> None:
        calls, busy = itertools.count(1), False

        def kernel(call: Call, real: Callable[[], Any]) -> Any:
            nonlocal busy
            result = real()
            if not busy and not (self.once and injection.triggered):
                busy = True  # the fault's own work may call this kernel
                try:
                    output = call.outputs(result)[0]
                    if self._applies(call, output) and next(calls) % self.every == 0:
                        self._strike(injection, output)
                finally:
                    busy = False
            return result

        injection.enter_context(
            torch_dispatch.beneath_kernel(self.overload, injection.device, kernel)
        )

    def _applies(self, call: Call, output: Tensor) -> bool:
        of_type = output.dtype is self.dtype if self.dtype else output.is_floating_point()
        in_phase = self.phase in (None, torch_dispatch.phase())
        return of_type and in_phase and output.numel() > 0 and bool(self.only_if(call, output))

    def _strike(self, injection: Injection, output: Tensor) -> None:
        wrong = changed(output, self.change)
        if not torch.equal(bits_of(wrong), bits_of(output.detach())):
            injection.triggered = True
            output.data.copy_(wrong)


def inputs_within(low: float, high: float) -> Condition:
    """Some element of the first input has such a size."""

    def holds(call: Call, _: Tensor) -> object:
        sizes = call.inputs()[0].detach().cpu().double().abs()
        return ((low < sizes) & (sizes < high)).any()

    return holds


def odd_shape(_: Call, output: Tensor) -> bool:
    return output.ndim > 0 and output.shape[-1] % 2 == 1


def transposed(call: Call, _: Tensor) -> bool:
    return not call.inputs()[0].is_contiguous()


def _flushed(values: Tensor) -> None:
    values.masked_fill_(values.abs() < torch.finfo(values.dtype).tiny, 0)


def _swapped(values: Tensor) -> None:
    values[:2] = values[:2].flip(0)


def _fault(number: int, name: str, effect: str, case: str, fault: KernelFault) -> Fault:
    def rank() -> int:
        return number % dist.get_world_size()

    def inject(injection: Injection) -> None:
        injection.pinned_to = (rank(), ".".join(fault.overload.split(".")[:2]))
        if dist.get_rank() == rank():
            fault.inject(injection)

    # A fault that strikes once is found by the device's own repeats, in a world of any size.
    def judged(world: World, _: RankConfig) -> bool:
        # A GPU does not survive an index that is out of range.
        survives = fault.overload != "aten.randint" or devices.uses_host_kernels(world.device)
        return survives and (fault.once or world.size >= _FEWEST_IN_A_MAJORITY)

    return Fault(name, f"on one rank, {effect}", inject, (f"sdc::{case}",), judged=judged)


_F16, _BF16, _F64 = torch.float16, torch.bfloat16, torch.float64
_BACKWARD, _UPDATE = Phase.BACKWARD, Phase.UPDATE
_LANE, _FIRST, _TAIL = slice(5, None, 32), slice(1), slice(-3, None)
_TRAINING, _SWEEP = "test_training [{}]".format, "test_operations [{}]".format
_KINDS = {
    "mm-backward-low-bit": (
        "bfloat16 products of the backward pass have one wrong lowest bit",
        _TRAINING("bfloat16"),
        KernelFault("aten.mm", flip(0), _BF16, _BACKWARD),
    ),
    "mm-once": (
        "the 37th product alone has one wrong bit",
        _TRAINING("float32"),
        KernelFault("aten.mm", flip(7, _FIRST), every=37, once=True),
    ),
    "mm-once-when-hot": (
        "one product under load has a wrong bit",
        "test_under_load",
        KernelFault("aten.mm", flip(2), phase=_BACKWARD, every=50, once=True),
    ),
    "bmm-one-lane": (
        "a bit is stuck in every 32nd element of float16 batched products",
        _TRAINING("float16"),
        KernelFault("aten.bmm", stuck(1, _LANE), _F16),
    ),
    "addmm-odd-shapes": (
        "the last elements of products with an odd width are 0.1% too large",
        _SWEEP("float32"),
        KernelFault("aten.addmm", scaled(1.001, _TAIL), only_if=odd_shape),
    ),
    "silu-backward-one-in-five": (
        "every fifth backward pass of SiLU has a wrong sign",
        _TRAINING("float32"),
        KernelFault("aten.silu_backward", flip(-1), every=5),
    ),
    "softmax-backward-exponent": (
        "softmax's backward pass has a wrong bit in one exponent",
        _TRAINING("bfloat16"),
        KernelFault("aten._softmax_backward_data", flip(8)),
    ),
    "layer-norm-float64": (
        "float64 layer norms have one wrong lowest bit",
        _TRAINING("float64"),
        KernelFault("aten.native_layer_norm", flip(0), _F64),
    ),
    "embedding-backward-swap": (
        "two elements of an embedding's gradient change places",
        _SWEEP("bfloat16"),
        KernelFault("aten.embedding_dense_backward", _swapped),
    ),
    "loss-low-bit": (
        "the loss has a wrong lowest bit",
        _TRAINING("float8"),
        KernelFault("aten.nll_loss_forward", flip(0)),
    ),
    "adam-update": (
        "one element of each of Adam's updates has a wrong bit",
        _SWEEP("float32"),
        KernelFault("aten.addcdiv_", flip(1), phase=_UPDATE),
    ),
    "exp-huge-inputs": (
        "exp has a wrong bit where an input is over 100,000",
        _SWEEP("float32"),
        KernelFault("aten.exp", flip(3), only_if=inputs_within(1e5, torch.inf)),
    ),
    "tanh-tiny-inputs": (
        "tanh has a wrong bit where an input is under 1e-15",
        _SWEEP("bfloat16"),
        KernelFault("aten.tanh", flip(0), only_if=inputs_within(0, 1e-15)),
    ),
    "add-flushes-denormals": (
        "sums that are denormal become zero",
        _SWEEP("float16"),
        KernelFault("aten.add.Tensor", _flushed, _F16),
    ),
    "neg-loses-sign-of-zero": (
        "a zero that is negated never gets a minus sign",
        _SWEEP("float32"),
        KernelFault("aten.neg", lambda values: values.add_(0.0)),
    ),
    "gelu-transposed": (
        "GELU has a wrong bit where its input is transposed",
        _SWEEP("float16"),
        KernelFault("aten.gelu", flip(4, _FIRST), only_if=transposed),
    ),
    "rsqrt-one-in-seven": (
        "every seventh reciprocal square root is 0.01% too small in one lane",
        _SWEEP("float64"),
        KernelFault("aten.rsqrt", scaled(0.9999, slice(0, None, 32)), every=7),
    ),
    "amax-low-bit": (
        "the largest values of rows have a wrong lowest bit",
        _SWEEP("float32"),
        KernelFault("aten.amax", flip(0)),
    ),
    "float8-product": (
        "float8 products have a wrong bit",
        _SWEEP("float8"),
        KernelFault("aten._scaled_mm", flip(3)),
    ),
    "sort-swap": (
        "two sorted values change places",
        _SWEEP("bfloat16"),
        KernelFault("aten.sort.stable", _swapped),
    ),
    "gather-large-shapes": (
        "a gather of over 10,000 elements has a wrong bit",
        _SWEEP("float32"),
        KernelFault("aten.gather", flip(12), only_if=lambda _, output: output.numel() > 10_000),
    ),
    "convolution-backward": (
        "a convolution's backward pass has a wrong bit",
        _SWEEP("float32"),
        KernelFault("aten.convolution_backward", flip(5)),
    ),
    "conversion-to-float16": (
        "conversions to float16 round one element the wrong way",
        _SWEEP("float32"),
        KernelFault("aten._to_copy", flip(0), _F16),
    ),
    "integer-xor": (
        "the exclusive or of 32-bit integers has a wrong high bit",
        _SWEEP("float64"),
        KernelFault("aten.bitwise_xor.Tensor", flip(30), torch.int32),
    ),
    "index-out-of-range": (
        "one index is far too large, so that the operation which takes it raises",
        _SWEEP("float64"),
        KernelFault("aten.randint", flip(40), torch.int64),
    ),
}
FAULTS = tuple(_fault(number, name, *rest) for number, (name, rest) in enumerate(_KINDS.items()))

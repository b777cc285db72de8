"""A script for the vendor, which needs only torch and runs one finding's operation again."""

import inspect
import string
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from meshproof.testing.sdc import digest
from meshproof.testing.sdc.inputs import Inputs
from meshproof.testing.sdc.trace import Output
from meshproof.testing.sdc.work import Piece

_SCRIPT = string.Template("""\
# A reproducer from meshproof. Usage: python THIS_FILE [DEVICE] [RUNS]
# It runs one operation with the few that make its inputs, and exits with 1 if its bits are wrong.
import ctypes, functools, hashlib, math, sys, zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

FOUND_ON = $facts
OPERATION, CALL, EXPECTED = $operation, $call, $expected
NOT_DETERMINISTIC = $left_out


$source

class Watch(TorchDispatchMode):
    calls, actual = 0, None

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        left_out = str(op.overloadpacket) in NOT_DETERMINISTIC
        torch.set_deterministic_debug_mode("default" if left_out else "error")
        result = op(*args, **(kwargs or {}))
        for output in tree_leaves(result) if left_out else ():
            output is None or output.fill_(0)
        self.calls += str(op) == OPERATION
        if self.calls == CALL and self.actual is None:
            output = tree_leaves((result, args, kwargs or {}))[$place]
            self.actual = f"{int(digest(readable(output), weights)) % 2**64:016x}"
        return result


device = sys.argv[1] if len(sys.argv) > 1 else $device
weights, runs, wrong = weights_on(device), int(sys.argv[2]) if len(sys.argv) > 2 else 10, []
torch.set_num_threads($threads)
torch.set_float32_matmul_precision($matmul)
torch.backends.cudnn.allow_tf32 = $tf32
for _ in range(runs):
    torch.manual_seed($seed)
    inputs = $inputs
    with Watch() as watch:
        for result in $function:
            if result.requires_grad:
                inputs.backward(result)
            if watch.actual:
                break
    wrong += [watch.actual] * (watch.actual != EXPECTED)
print("found on:", FOUND_ON)
here = device != "cpu" and torch.get_device_module(device).get_device_properties(device)
print("now on:  ", device, getattr(here, "uuid", ""), "with torch", torch.__version__)
print(f"{OPERATION}: expected {EXPECTED}, actual {wrong[0] if wrong else EXPECTED}")
print(f"wrong in {len(wrong)} of {runs} runs")
sys.exit(bool(wrong))
""")


def script(
    piece: Piece,
    output: Output,
    place: int,
    expected: int,
    facts: Mapping[str, str],
    left_out: Collection[str],
    threads: int,
) -> str:
    parts: tuple[Any, ...] = (Inputs, piece.function, digest.weights_on, digest.readable)
    parts += (digest.digest, digest.weighted_sum)
    inputs = repr(replace(piece.inputs, device="")).replace("device=''", "device=device")
    options = "".join(f", {name}={value}" for name, value in piece.options.items())
    return _SCRIPT.substitute(
        facts=repr(dict(facts)),
        operation=repr(str(output.operator.overload)),
        call=output.call,
        expected=repr(f"{expected % 2**64:016x}"),
        left_out=sorted(left_out),
        source="\n\n".join(map(inspect.getsource, parts)),
        place=place,
        device=repr(piece.inputs.device),
        threads=threads,
        matmul=repr("high" if piece.tf32 else "highest"),
        tf32=piece.tf32,
        seed=piece.seed,
        inputs=inputs,
        function=f"{piece.function.__name__}(inputs{options})",
    )

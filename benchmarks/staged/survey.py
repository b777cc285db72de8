"""Importing it has the last rank write down the calls that the other cases make, in SURVEY."""

import json
import os
from pathlib import Path
from typing import Any

import pytest
import torch

from meshproof.testing import torch_dispatch
from meshproof.testing.torch_dispatch import Call

_runtest = pytest.Function.runtest
_calls: dict[str, dict[str, dict[str, Any]]] = {}


def _watch(call: Call) -> Any:
    inputs = [each for each in call.inputs() if torch_dispatch.has_values(each)]
    size = None
    if call.operator.computes and inputs and inputs[0].is_floating_point() and inputs[0].numel():
        size = float(inputs[0].detach().float().abs().nan_to_num(0, 0).max())
    result = call.run()
    if call.operator.computes:
        for output in call.outputs(result)[:1]:
            if (
                output.dtype is not torch.float64 and output.numel() and not output.is_meta
            ):  # not the reference's
                kind = {"dtype": str(output.dtype), "phase": torch_dispatch.phase().value}
                seen = {**kind, "shape": list(output.shape)}
                _calls.setdefault(str(call.operator.overload), {})[str(seen)] = seen | {
                    "size": size
                }
    return result


def _watched(self: pytest.Function) -> None:
    with torch_dispatch.Watching(_watch):
        _runtest(self)
    listed = {name: list(calls.values()) for name, calls in sorted(_calls.items())}
    Path(os.environ["SURVEY"]).write_text(json.dumps(listed))


if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
    pytest.Function.runtest = _watched  # type: ignore[method-assign]


def test_nothing() -> None:
    """pytest imports only a file that has a check."""

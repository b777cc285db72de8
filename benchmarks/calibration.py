"""How far healthy arithmetic strays from the reference: `python -m benchmarks.calibration`.

One process trains each model in a narrower type and in float64, over many seeds. Real worlds
add only their order of summation, and each run records its own errors in results.json.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from meshproof.testing.evidence import Evidence
from meshproof.testing.training import float8
from meshproof.testing.training.comparison import TOLERANCES, error_of, scale_of
from meshproof.testing.training.models import Models
from meshproof.testing.training.reference import Reference, ReferenceStep
from meshproof.testing.training.task import DataSplit, MakeOptimizer, Task, adam, adamw, sgd

_FP32, _BF16, _FP8 = torch.float32, torch.bfloat16, torch.float8_e4m3fn
_BOUNDS = TOLERANCES | {_FP8: float8.TOLERANCE}

# The name, the device whose sizes it takes, the task, the optimizer, steps, precision, and the
# share of the seeds that it gets. In bfloat16 only the first step is like mixed precision.
_TRIALS: list[tuple[str, str, Callable[[Models], Task], MakeOptimizer, int, torch.dtype, float]] = [
    ("MLP, width 3", "cpu", lambda m: m.mlp(3), adam, 10, _FP32, 1),
    ("MLP, width 17", "cpu", lambda m: m.mlp(17), adam, 10, _FP32, 0.25),
    ("MLP, accelerator size", "cuda", lambda m: m.mlp(), sgd, 5, _FP32, 0.01),
    ("transformer, CPU size", "cpu", lambda m: m.transformer(), adamw, 5, _FP32, 0.1),
    ("transformer, accelerator size", "cuda", lambda m: m.transformer(), adamw, 5, _FP32, 0.01),
    ("experts, CPU size", "cpu", lambda m: m.moe(4), sgd, 3, _FP32, 0.1),
    ("experts, accelerator size", "cuda", lambda m: m.moe(4), sgd, 3, _FP32, 0.01),
    ("MLP, CPU size", "cpu", lambda m: m.tiled_mlp(), sgd, 2, _FP8, 0.5),
    ("MLP, accelerator size", "cuda", lambda m: m.tiled_mlp(), sgd, 2, _FP8, 0.01),
    ("transformer, CPU size", "cpu", lambda m: m.transformer(1), sgd, 1, _BF16, 0.5),
    ("transformer, accelerator size", "cuda", lambda m: m.transformer(1), sgd, 1, _BF16, 0.01),
]


def _errors(found: ReferenceStep, truth: ReferenceStep) -> Iterator[tuple[float, float]]:
    """For each tensor, its error when whole, and that of its worst shard of one element."""
    for computed, right in zip(_groups(found), _groups(truth), strict=True):
        scale = scale_of(right)
        for tensor, reference in zip(computed, right, strict=True):
            actual, whole = tensor.double().flatten(), reference.flatten()
            worst = (actual - whole).abs().argmax(keepdim=True)
            yield (
                error_of(actual, whole, whole, scale),
                error_of(actual[worst], whole[worst], whole, scale),
            )


def _groups(step: ReferenceStep) -> list[list[Tensor]]:
    return [[step.output], [step.loss], [*step.gradients.values()], [*step.parameters.values()]]


def _in_float8(task: Task) -> Task:
    def model() -> nn.Module:
        float8.compute_in_float8(plain := task.model(), Evidence())
        return plain

    return replace(task, model=model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400, help="for the smallest model")
    most = parser.parse_args().seeds
    torch.set_num_threads(1)
    print("| model | precision | runs | whole tensors | shards of one element | bound |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, device, make, optimizer, steps, dtype, share in _TRIALS:
        runs = max(2, round(most * share))
        errors: list[tuple[float, float]] = []
        for seed in range(runs):
            dp, tp = ((2, 2), (512, 8), (3, 1), (1, 4))[seed % 4]
            task, split = make(Models(dp, tp, torch.device(device), seed)), DataSplit(dp, 0)
            narrow, stored = (_in_float8(task), _FP32) if dtype is _FP8 else (task, dtype)
            found = Reference(narrow, optimizer, split, stored)
            truth = Reference(task, optimizer, split)
            for number in range(1, steps + 1):
                errors += _errors(found.step(number), truth.step(number))
        whole, single = map(max, zip(*errors, strict=True))
        precision = str(dtype).removeprefix("torch.")
        row = (name, precision, runs, f"{whole:.1e}", f"{single:.1e}", f"{_BOUNDS[dtype]:.1e}")
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()

"""Faults of pipelines."""

from typing import Any

from meshproof.node.faults.injection import Fault, Inject, Injection
from meshproof.node.faults.messages import corrupting, one_element, pipeline_send
from meshproof.testing import torch_private

_PIPELINE, _OVER_DDP = "hybrid::test_pipeline", "hybrid::test_pipeline_over_ddp"
_ACCUMULATION = ("hybrid::test_pipeline_accumulation", "hybrid::test_pipeline_accumulation_scaled")


def _weights_part_scaled(factor: float, most: int | None = None) -> Inject:
    """In a rank's first so many passes for the weights."""

    def inject(injection: Injection) -> None:
        passes = []

        def backward(real: Any, weights: Any, groups: list[Any], *a: Any, **k: Any) -> Any:
            passes.append(1)
            if most is None or len(passes) <= most:
                injection.triggered = True
                for group in groups:
                    group["grads"] = torch_private.map_leaves(
                        lambda each: each if each is None else factor * each, group["grads"]
                    )
            return real(weights, groups, *a, **k)

        injection.wrap_site("pipeline weights", backward)

    return inject


def _gradients_cleared(injection: Injection) -> None:
    def begin(real: Any, stage: Any) -> None:
        injection.triggered |= any(each.grad is not None for each in stage.submod.parameters())
        stage.submod.zero_grad()
        real(stage)

    injection.wrap_site("pipeline step", begin)


FAULTS = (
    Fault(
        "pipeline-one-element",
        "one element of each message between stages is 1% too large",
        corrupting(lambda: one_element(1.01), pipeline_send),
        (f"{_PIPELINE} 1f1b", f"{_PIPELINE} interleaved", "hybrid::test_five_way"),
    ),
    Fault(
        "pipeline-sums-microbatches",
        "a pipeline adds up its microbatches' gradients where it should average them",
        lambda injection: injection.disable(*torch_private.site("pipeline scaling")),
        (f"{_PIPELINE} gpipe",),
    ),
    Fault(
        "split-backward-scaled",
        "the weights' part of a split backward pass is 1% too large",
        _weights_part_scaled(1.01),
        (f"{_PIPELINE} zero_bubble]", f"{_OVER_DDP} zero_bubble_v"),
    ),
    Fault(
        "split-backward-once-lost",
        "one microbatch adds nothing in the weights' part of a split backward pass",
        _weights_part_scaled(0.0, most=1),
        (f"{_PIPELINE} dual_pipe_v",),
    ),
    Fault(
        "pipeline-clears-gradients",
        "each step of a schedule throws away the gradients of the steps before it",
        _gradients_cleared,
        _ACCUMULATION,
    ),
)

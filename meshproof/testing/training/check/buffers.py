"""What one process would make of a buffer that each rank changes with a batch of its own."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from meshproof.testing.training.check.changes import change_of


def buffers_of(model: nn.Module) -> dict[str, Tensor]:
    named = model.named_buffers()
    return {name: buffer.detach().clone() for name, buffer in named if not buffer.is_complex()}


def set_buffers(model: nn.Module, values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        owner, _, attribute = name.rpartition(".")
        like = model.get_buffer(name)
        setattr(model.get_submodule(owner), attribute, value.to(like.dtype, copy=True))


def running_statistics(model: nn.Module) -> set[str]:
    """Batch and instance norm keep theirs for each rank, by design."""
    norms = (item for item in model.named_modules() if hasattr(item[1], "track_running_stats"))
    return {name for prefix, norm in norms for name, _ in norm.named_buffers(prefix)}


def combined(
    start: Tensor,
    ends: Sequence[Tensor],
    ranks: Sequence[int],
    adds_up: Callable[[], bool],
    found: Tensor | None,
) -> Tensor:
    """`ends` are its values after each batch, which so many `ranks` had.

    A count adds up over the ranks. Any other statistic is their mean or their largest, whichever
    is nearer to what was `found`.
    """
    change = sum(count * change_of(start, end) for count, end in zip(ranks, ends, strict=True))
    if adds_up():
        return start + change
    mean, largest = start + change / sum(ranks), torch.stack(list(ends)).amax(0)
    if found is None or found.shape != start.shape:
        return mean
    return min(mean, largest, key=lambda each: float(change_of(each, found).norm()))

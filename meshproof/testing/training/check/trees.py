"""Batches and outputs, which may be any nest of containers and objects."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from meshproof.testing import torch_private

Feed = Callable[[nn.Module, Any], Any]  # calls a model on a batch


def tensors_in(tree: Any, path: str, seen: set[int] | None = None) -> Iterator[tuple[str, Tensor]]:
    """Each tensor with its path, such as `output.logits`."""
    seen = set() if seen is None else seen
    if isinstance(tree, Tensor):
        yield path, tree
    elif id(tree) not in seen and not callable(tree) and not inspect.ismodule(tree):
        seen.add(id(tree))
        for step, part in _parts(tree):
            yield from tensors_in(part, path + step, seen)


def _parts(tree: Any) -> list[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        return [(f".{key}", part) for key, part in tree.items()]
    if isinstance(tree, tuple | list):
        return [(f"[{index}]", part) for index, part in enumerate(tree)]
    names = list(getattr(tree, "__dict__", ()))
    if dataclasses.is_dataclass(tree):
        names = [field.name for field in dataclasses.fields(tree)]
    return [(f".{name}", getattr(tree, name)) for name in names]


def mapped(tree: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of the same structure, with each tensor changed."""

    def of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return change(leaf)
        if not (tensors := [tensor for _, tensor in tensors_in(leaf, "")]):
            return leaf
        return copy.deepcopy(leaf, {id(tensor): change(tensor) for tensor in tensors})

    return torch_private.map_leaves(of_leaf, tree)


def ways_to_feed(model: nn.Module, batch: Any) -> list[Feed]:
    """The likeliest first. What `forward` has no parameter for is left to the loss."""
    if isinstance(batch, Mapping):
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        left_out = set() if takes_any else set(batch) - set(parameters)
        by_keyword = functools.partial(_by_keyword, left_out=left_out)
        return [_whole, by_keyword] if left_out == set(batch) else [by_keyword, _whole]
    if not isinstance(batch, tuple | list) or not batch:
        return [_whole]
    every, *fewer = (functools.partial(_first, count=n) for n in range(len(batch), 0, -1))
    nested = ways_to_feed(model, batch[0])[:1] if isinstance(batch[0], Mapping) else []
    return [every, _whole, *fewer, *(functools.partial(_within, feed=way) for way in nested)]


def _whole(model: nn.Module, batch: Any) -> Any:
    return model(batch)


def _by_keyword(model: nn.Module, batch: Any, left_out: set[str]) -> Any:
    return model(**{name: value for name, value in batch.items() if name not in left_out})


def _first(model: nn.Module, batch: Any, count: int) -> Any:
    return model(*batch[:count])


def _within(model: nn.Module, batch: Any, feed: Feed) -> Any:
    return feed(model, batch[0])

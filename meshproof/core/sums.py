"""What several ranks or nodes found, as one."""

import functools
import operator
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def combined(parts: Iterable[T | None]) -> T | None:
    """By their own `+`. None if there is no part."""
    every = [part for part in parts if part]
    return functools.reduce(operator.add, every) if every else None

"""Dataclasses to and from JSON data, with their types checked.

The image carries only torch and pytest, so the formats that it shares cannot use pydantic.
Unknown keys are ignored and missing ones take their defaults, which lets versions differ.
"""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")


def to_data(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {f.name: to_data(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    return value


def from_data(kind: type[T], data: Any) -> T:
    """Raises ValueError if `data` does not have the shape of `kind`."""
    return typing.cast(T, _reader(typing.cast(Any, kind))(data))


def _expect(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, found {type(data).__name__}")
    return data


def _read_number(data: Any) -> float:
    try:
        number = float(_expect(data, float, int))
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ValueError("expected a finite number")
    return number


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        members = [member for member in arguments if member is not types.NoneType]
        if len(members) > 1:
            raise TypeError(f"{kind} cannot be read: the only union that can is `X | None`")
        present = _reader(members[0])
        return lambda data: None if data is None else present(data)
    if origin is tuple:
        item = _reader(arguments[0])
        return lambda data: tuple(map(item, _expect(data, list)))
    if origin is dict:
        value = _reader(arguments[1])
        return lambda data: {key: value(entry) for key, entry in _expect(data, dict).items()}
    if dataclasses.is_dataclass(kind):
        return _dataclass_reader(kind)
    if issubclass(kind, Enum):
        return lambda data: kind(_expect(data, str))
    return _read_number if kind is float else lambda data: _expect(data, kind)


def _dataclass_reader(kind: Any) -> Callable[[Any], Any]:
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}

    def read(data: Any) -> Any:
        given = _expect(data, dict)
        try:
            return kind(**{key: readers[key](given[key]) for key in readers if key in given})
        except TypeError as error:
            raise ValueError(str(error)) from error

    return read

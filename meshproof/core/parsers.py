"""From an option's text to its value. Each parser raises ValueError, with what it expected."""

import math
import re
from collections.abc import Callable, Collection

_TRUE, _FALSE = ("true", "yes", "on", "1", "t", "y"), ("false", "no", "off", "0", "f", "n")
_MOST_SECONDS = 1e7  # 115 days. A longer time stands for no limit, and would overflow timers


def lowered(text: str) -> str:
    return text.strip().lower()


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"expected {expected}")
        return text

    return parse


def one_of(names: Collection[str]) -> Callable[[str], str]:
    exactly = matching("|".join(map(re.escape, names)), f"one of {', '.join(names)}")
    return lambda text: exactly(lowered(text))


def boolean(text: str) -> bool:
    if lowered(text) not in (*_TRUE, *_FALSE):
        raise ValueError("expected true or false")
    return lowered(text) in _TRUE


def integer(least: int, most: int = 100_000) -> Callable[[str], int]:
    def parse(text: str) -> int:
        found = re.fullmatch(r"([+-]?\d(?:_?\d){0,30})(\.0+)?", text.strip(), re.ASCII)
        if not found:
            raise ValueError("expected a whole number")
        if int(found[1]) < least:
            raise ValueError(f"it should be greater than or equal to {least}")
        if int(found[1]) > most:
            raise ValueError(f"it should be less than or equal to {most}")
        return int(found[1])

    return parse


def seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smh])", lowered(text))
    try:
        value = float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]] if found else float(text)
    except ValueError:
        raise ValueError("expected a time, as in 90, 90s, 10m or 8h") from None
    if not 0 < value < math.inf:
        raise ValueError("expected a time above 0")
    return min(value, _MOST_SECONDS)


def size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,18}\.?\d*) ?(?:([kmgt])i?)?b?", lowered(text))
    if not found:
        raise ValueError("expected a size, as in 65536, 64MiB or 1G")
    value = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))
    if not 1 << 10 <= value <= 1 << 40:
        raise ValueError("expected a size from 1KiB to 1TiB")
    return value


def device(text: str) -> str:
    kind = matching(r"[a-z]+", "a kind of device, such as cuda, xpu or cpu, without a number")
    if (name := kind(lowered(text))) in ("gpu", "rocm", "hip", "nvidia", "amd"):
        raise ValueError(f"torch has no device '{name}': NVIDIA and AMD are both cuda")
    return name

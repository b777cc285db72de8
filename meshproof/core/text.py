"""Foreign text made safe to show, and the phrases that messages share."""

import itertools
import re
import signal
from collections.abc import Iterable

# Control characters, line separators, bidirectional overrides, and what XML cannot hold.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out every character that a terminal or a parser would act on."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    """Keep the head and the tail, where causes are."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [... {len(text) - limit} cut ...] {text[-(limit // 2) :]}"


def one_line(text: str, limit: int = 1000) -> str:
    return shorten(printable(" ".join(text.split())), limit)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(names: Iterable[str], most: int = 6) -> str:
    every = list(names)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-2, 5`."""
    ordered = sorted(set(ranks))
    spans = []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        span = [rank for _, rank in pairs]
        spans.append(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}")
    return f"rank{'' if len(ordered) == 1 else 's'} {some_of(spans, 12)}"


def describe_exit(code: int) -> str:
    """A process's end, from an exit code that is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def in_order(name: str) -> tuple[str, str]:
    """A key that sorts gpu-9 before gpu-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "no"

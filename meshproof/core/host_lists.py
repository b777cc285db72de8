"""Hosts' names, and Slurm's lists of them, such as `gpu-[01-03,07],spare`."""

import re
from collections.abc import Iterator

RANGES = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:, ?\d{1,9}(?:-\d{1,9})?)*)\]")
_WORD = re.compile(rf"(?:{RANGES.pattern}|[^\s,;|])+")
_MOST_RANGES = 16  # in one word


def words(text: str) -> list[str]:
    return [word[0] for word in _WORD.finditer(text)]


def names(text: str) -> Iterator[str]:
    """Of a whole list. It may be far too long to hold."""
    return (name for word in words(text) for name in expanded(word))


def without_domain(name: str) -> str:
    """As logs often have it. An address stays whole."""
    return re.sub(r"\.[a-zA-Z].*", "", name)


def expanded(word: str) -> Iterator[str]:
    """Slurm's `gpu-[01-03,07]`. A range that runs backwards stays, and every rule refuses it."""
    if not (found := RANGES.search(word)) or word.count("[") > _MOST_RANGES:
        yield word
        return
    for span in found[1].replace(" ", "").split(","):
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            yield word
        for number in range(int(first), int(last or first) + 1):
            for rest in expanded(word[found.end() :]):
                yield f"{word[: found.start()]}{number:0{len(first)}}{rest}"

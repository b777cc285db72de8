"""What the user asked for and the plan lacks. Each is a caveat of the verdict.

None is refused: one selection may serve worlds and profiles that do not all have the same cases.
"""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import pytest
from _pytest.mark import KeywordMatcher

from meshproof.core.text import some_of

_TOKEN = re.compile(r"[()]|[\w:+\-.\[\]\\/]+")  # of pytest's expressions
_ARGUMENTS = re.compile(r"\([^()]*=[^()]*\)")  # as in `mark(size=2)`


class LeftOut:
    """A pytest plugin, registered in time to see the user's checks being collected."""

    def __init__(self) -> None:
        self._files: set[Path] = set()
        self._passed_over: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Module):
            self._files.add(collector.path)
        elif isinstance(collector, pytest.Class) and not report.result and _has_checks(collector):
            self._pass_over(collector, collector.name, "a class that has a constructor")
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: object
    ) -> Generator[None, object, object]:
        made = yield
        meant = name.startswith("test_") and getattr(obj, "__test__", True)
        if made is None and meant and collector.istestfunction(obj, name):
            self._pass_over(collector, name, "what is not a function")
        return made

    def _pass_over(self, within: pytest.Collector, name: str, what: str) -> None:
        self._passed_over.append(f"{within.path.stem}::{name} did not run: pytest skips {what}")

    def caveats(self, chosen: Sequence[pytest.Item]) -> Iterator[str]:
        if unused := sorted(self._files - {item.path for item in chosen}):
            yield f"no case of {some_of(file.name for file in unused)} ran"
        yield from self._passed_over


def _has_checks(collector: pytest.Class) -> bool:
    kind = collector.obj
    named = (name for name in dir(kind) if name.startswith("test"))
    return getattr(kind, "__test__", True) and any(callable(getattr(kind, n)) for n in named)


def unmatched(
    keyword: str, marks: str, every: Sequence[pytest.Item], chosen: Sequence[pytest.Item]
) -> Iterator[str]:
    """The words of `-k` and `-m` that had no effect, as a misspelt one has none."""
    for flag, expression, matches in (("-k", keyword, _has_keyword), ("-m", marks, _has_mark)):
        words = dict.fromkeys(_words(expression))
        for wanted, items, which in ((True, chosen, "that ran"), (False, every, "at all")):
            if idle := [w for w, kind in words if kind is wanted and _idle(w, items, matches)]:
                yield f"{some_of(map(repr, idle))} in {flag} matched no case {which}"


def _idle(
    word: str, items: Sequence[pytest.Item], matches: Callable[[pytest.Item, str], bool]
) -> bool:
    return not any(matches(item, word) for item in items)


def _has_keyword(item: pytest.Item, word: str) -> bool:
    return KeywordMatcher.from_item(item)(word)


def _has_mark(item: pytest.Item, word: str) -> bool:
    return item.get_closest_marker(word) is not None


def _words(expression: str) -> Iterator[tuple[str, bool]]:
    """Each with whether its cases are wanted, and not to be left out."""
    outer, wanted = [True], True
    for token in _TOKEN.findall(_ARGUMENTS.sub("", expression)):
        if token == "not":
            wanted = not wanted
        elif token == "(":
            outer.append(wanted)
        else:
            if token == ")":
                outer.pop()
            elif token not in ("and", "or"):
                yield token, wanted
            wanted = outer[-1]

"""`--nodes-file`: node names as people type them, or as tools and spreadsheets export them."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from meshproof.config import node_names, text_file
from meshproof.config.node_names import Rule
from meshproof.core import host_lists
from meshproof.core.errors import UsageError
from meshproof.core.host_lists import RANGES
from meshproof.core.text import one_line

_MOST_TITLE_LINES = 4
_HEADING = re.compile(
    r"(node|host|server|machine)?[ _-]?(name|list)s?|nodes?|hosts?", re.IGNORECASE
)
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
# A rule, Excel's hint, a YAML key, or Markdown's fence.
_NO_CONTENT = re.compile(r"[\s,;|\"=:-]*|sep=.|\s*\w+:\s*|```\w*\s*")
_QUOTED_CELL = re.compile(r'(?<=[,;\t])"[^"]*"(?=[,;\t\r\n]|$)')  # it may run over several lines
_BULLET = re.compile(r"^\s*([-*\u2022]|\d+[.)])\s+")


def read(path: Path, rule: Rule = node_names.as_object) -> tuple[str, ...]:
    try:
        return parse(text_file.read_text(path, "--nodes-file"), rule)
    except ValueError as error:
        raise UsageError(f"--nodes-file {path}: {error}.") from None


def parse(text: str, rule: Rule = node_names.as_object) -> tuple[str, ...]:
    """Each name once. Raises ValueError, and never passes a word over."""
    text = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].split()), _INVISIBLE.sub("", text))
    if text.lstrip().startswith("[") and not RANGES.match(text.lstrip()):
        text = _from_json(text)
    lines = [
        (number, content)
        for number, line in enumerate(text.splitlines(), 1)
        if not _NO_CONTENT.fullmatch(content := line.partition("#")[0])
    ]
    if not (names := node_names.distinct(_names(lines, rule))):
        raise ValueError("it names no node")
    return tuple(names)


def _names(lines: list[tuple[int, str]], rule: Rule) -> Iterator[str]:
    for number, cell in _cells(lines):
        for word in host_lists.words(_BULLET.sub("", cell)):
            try:
                yield from map(rule, host_lists.expanded(word.strip(_QUOTES)))
            except ValueError:
                raise ValueError(
                    f"line {number}: '{one_line(word, 80)}' is no node's name. Begin a "
                    "remark with #, and head a table's column of names with `name`"
                ) from None


def _from_json(text: str) -> str:
    try:
        return "\n".join(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return text.strip().strip("[]")


def _cells(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Under a heading only the column of names counts. Without one, every word does."""
    for titles, (_, line) in enumerate(lines[:_MOST_TITLE_LINES]):
        if _HEADING.fullmatch(line.strip().strip(_QUOTES)) and not titles:
            yield from lines[1:]
            return
        delimiter = next((each for each in "\t;,|" if each in line.strip()), "")
        heads = [head.strip().strip(_QUOTES) for head in _columns(line, delimiter)]
        named = [number for number, head in enumerate(heads) if _HEADING.fullmatch(head)]
        # Words above a heading could be names, unless they are a table's title.
        if named and all(_is_title(above, delimiter) for _, above in lines[:titles]):
            # `kubectl get pods -o wide` has both, and there NAME is the pod's.
            column = next((n for n in named if heads[n].lower() != "name"), named[0])
            yield from _column(lines[titles + 1 :], delimiter, column, heads[column])
            return
    for number, line in lines:
        words = line.split()
        of_a_tool = len(words) > 1 and re.match(r"(Not)?Ready|Unknown|slots=", words[1])
        yield number, words[0] if of_a_tool else line


def _is_title(line: str, delimiter: str) -> bool:
    return bool(delimiter) and sum(bool(c.strip()) for c in _columns(line, delimiter)) == 1


def _column(
    lines: list[tuple[int, str]], delimiter: str, column: int, head: str
) -> Iterator[tuple[int, str]]:
    for number, line in lines:
        cells = _columns(line, delimiter)
        if column >= len(cells) or not cells[column].strip():
            raise ValueError(f"line {number} has nothing under '{head}'")
        if cells[column].strip() != head:  # as where two exports are joined
            yield number, cells[column]


def _columns(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
    except csv.Error as error:
        raise ValueError(f"it cannot be read as a table: {error}") from None

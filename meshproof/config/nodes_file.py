"""`--nodes-file`: node names as people type them, or as tools and spreadsheets export them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from meshproof.config import node_names, node_table, text_file
from meshproof.config.node_names import Rule
from meshproof.config.node_table import QUOTES, Line, Table, stem
from meshproof.core import host_lists
from meshproof.core.errors import UsageError
from meshproof.core.text import one_line

_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
_NOT_UNICODE = "\ufffd"
# A rule, Excel's hint, the YAML key of a list, or Markdown's fence.
_NO_CONTENT = re.compile(r"[\s,;|\"=:+-]*|\"?sep=.\"?|\s*[^\W\d]+:\s*|```\w*\s*")
_KEY_OF_A_LIST = re.compile(r"^[ \t]*\w+:[ \t]*(?=[\r\n]+[ \t]*- )", re.MULTILINE)
_QUOTED_CELL = re.compile(r'(?<![^,;\t\r\n])"(?:[^"]|"")*"(?=[,;\t\r\n]|$)')  # even of many lines
_BULLET = re.compile(r"^\s*([-*\u2022]|\d+[.)])\s+")
_OF_A_TOOL = re.compile(r"(Not)?Ready|Unknown|slots=")  # kubectl's status, or a hostfile's
_DIGIT = re.compile(r"\d")
_OTHER_HEADINGS = ("id", "ip", "address", "asset", "device", "system", "rack", "serial")
_ROLE = re.compile(r"master|head|login|control|main|primary|bastion|mgmt|localhost|minikube", re.I)
_LABEL = re.compile(r"([a-z]|(rack|row|slot|unit)[_-]?)\d+", re.IGNORECASE)  # as in r12 or H100
_MOST_COLUMNS = 32  # that are looked at
_FIX = "Begin a remark with #, and head a table's column of names with `name`"


@dataclass(frozen=True)
class _Word:
    line: int
    text: str
    alone: bool  # no word in its cell is only a space away

    def refused(self, why: str) -> ValueError:
        return ValueError(f"line {self.line}: '{one_line(self.text, 80)}' {why}")


def read(path: Path, rule: Rule = node_names.as_object) -> tuple[str, ...]:
    try:
        # Names are ASCII, so the letters of a spreadsheet's other columns need not be right.
        return parse(text_file.read_text(path, "--nodes-file", errors="replace"), rule)
    except ValueError as error:
        raise UsageError(f"--nodes-file {path}: {error}.") from None


def parse(text: str, rule: Rule = node_names.as_object) -> tuple[str, ...]:
    """Each name once. Raises ValueError where a name could be lost, or a word taken for one."""
    lines = _lines(text)
    table = node_table.find(lines)
    words = list(_words(table.names() if table else _plain(lines)))
    if not (names := node_names.distinct(n for word in words for n in _names(word, rule))):
        raise ValueError("it names no node")
    if table:
        _refuse_names_above(table, words)
    else:
        _refuse_columns(words)
        _refuse_labels(words)
    _refuse_prose(words)
    if not table:
        _refuse_unknown_heading(words)
    return tuple(names)


def _lines(text: str) -> list[Line]:
    text = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].split()), _INVISIBLE.sub("", text))
    if text.lstrip().startswith("[") and not host_lists.RANGES.match(text.lstrip()):
        text = _from_json(text)
    return [
        (number, line)
        for number, line in enumerate(_KEY_OF_A_LIST.sub("", text).splitlines(), 1)
        if not node_table.is_total(line)
        and (line.lstrip()[:1] == "#" or not _NO_CONTENT.fullmatch(node_table.without_remark(line)))
    ]


def _from_json(text: str) -> str:
    try:
        return "\n".join(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return text.strip().strip("[]")


def _plain(lines: Sequence[Line]) -> Iterator[Line]:
    for number, line in lines:
        text = node_table.without_remark(line)
        first, *rest = text.split(maxsplit=1) or [""]
        yield number, first if rest and _OF_A_TOOL.match(rest[0]) else text


def _words(cells: Iterator[Line]) -> Iterator[_Word]:
    for number, cell in cells:
        words = host_lists.words(text := _BULLET.sub("", cell))
        alone = len(words) == 1 or not re.search(r"\w\s+\w", text)
        yield from (_Word(number, word.strip(QUOTES), alone) for word in words)


def _names(word: _Word, rule: Rule) -> Iterator[str]:
    if _NOT_UNICODE in word.text:
        raise word.refused("is neither UTF-8 nor UTF-16. Save the file as text, in UTF-8")
    try:
        yield from map(rule, host_lists.expanded(word.text))
    except ValueError:
        raise word.refused(f"is no node's name. {_FIX}") from None


def _refuse_names_above(table: Table, words: Sequence[_Word]) -> None:
    """A title or a heading is passed over, so it must hold no name."""
    series = {stem(word.text) for word in words if _DIGIT.search(word.text)}
    for number, line in table.titles:
        above = list(_words(iter([(number, node_table.without_remark(line))])))
        numbered = [word for word in above if re.match(r"[A-Za-z].*\d", word.text)]
        for word in numbered:
            if len(numbered) == len(above) or stem(word.text) in series:
                raise word.refused("stands above the heading. Move it below, or begin it with #")
        if len(above) == 1 and above[0].text.islower() and not table.delimiter:
            raise above[0].refused("stands above the heading. Move it below, or begin it with #")
    for word in _words(iter([table.heading])):
        among = stem(word.text) in series or not series
        if among and _DIGIT.search(word.text) and not node_table.is_heading(stem(word.text)):
            raise word.refused("stands among the headings. Put the names in a column below them")


def _refuse_columns(words: Sequence[_Word]) -> None:
    """Without a heading every word is a name, which is wrong for a table of nodes and racks."""
    if len(rows := _rows(words)) < 2:
        return
    firsts = {stem(row[0].text) for row in rows}
    wide = [row for row in rows if len(row) > 1]
    for column in range(1, min(max(map(len, wide), default=0), _MOST_COLUMNS)):
        cells = [row[column] for row in wide if column < len(row)]
        stems = {stem(cell.text) for cell in cells}
        in_series = len(firsts) < len(rows) or len(stems) < len(cells)
        if in_series and len(cells) > 1 and not stems & firsts:
            raise cells[0].refused(f"seems to be in a table's other column. {_FIX}")


def _refuse_labels(words: Sequence[_Word]) -> None:
    """One row shows no column, but a lone `r12` beside a longer name is likely its rack."""
    series = Counter(stem(word.text) for word in words)
    for row in _rows(words):
        labels = [word for word in row if _LABEL.fullmatch(word.text)]
        for word in labels if len(labels) < len(row) else ():
            if series[stem(word.text)] == 1:
                raise word.refused(
                    f"seems to be in a table's other column. {_FIX}. If it is a name, give it a "
                    "line of its own"
                )


def _refuse_unknown_heading(words: Sequence[_Word]) -> None:
    """A plain word above names that all have numbers, unless hosts are often called so."""
    (first, *beside), *below = _rows(words)
    numbered = below and all(_DIGIT.search(word.text) for row in below for word in row)
    if numbered and not beside and first.text.isalpha() and not _ROLE.match(first.text):
        raise first.refused(
            "may be a heading. If it is, change it to `name`. If it is a node, put a line `name` "
            "above it"
        )


def _rows(words: Sequence[_Word]) -> list[list[_Word]]:
    return [list(row) for _, row in groupby(words, lambda word: word.line)]


def _refuse_prose(words: Sequence[_Word]) -> None:
    """Among names such as gpu-01, `master` may well be a name, and `Rack` or `12` is none."""
    numbered = [word for word in words if _DIGIT.search(word.text) and not word.text.isdigit()]
    cases = {_case(word.text) for word in numbered}
    several_lines = words[0].line != words[-1].line
    for word in words if numbered else ():
        in_prose = several_lines and not word.alone and "-" not in word.text
        odd = _case(word.text) not in cases and not word.text.islower()
        plain = not _DIGIT.search(word.text)
        heading = node_table.is_heading(word.text) or word.text.lower() in _OTHER_HEADINGS
        if word.text.isdigit() or (plain and (in_prose or odd or heading)):
            raise word.refused(f"is unlike the other names. {_FIX}. If it is one, use --node")


def _case(name: str) -> tuple[bool, bool]:
    return name[:1].isupper(), name.isupper()

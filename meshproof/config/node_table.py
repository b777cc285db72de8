"""The cells of a table that lie under a heading for nodes' names."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meshproof.core.host_lists import without_domain
from meshproof.core.text import one_line

QUOTES = "\"'`\u2018\u2019\u201c\u201d"

Line = tuple[int, str]  # a number, and text

_MOST_TITLE_LINES = 4
_MOST_SIDE_BY_SIDE = 64
_ENDINGS = r"(s|[ _-]?(name|list)s?)?"
# The first kind that a table has is the one. In `kubectl get pods -o wide`, NAME is the pod's.
_HEADINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(node|host){_ENDINGS}|(server|machine)[ _-]?(name|list)s?",
        r"(name|list)s?",
        rf"(server|machine|computer|instance|fqdn|dns){_ENDINGS}",
    )
]
_DELIMITED = re.compile(r"[^#]*#?[\t;,|]")  # before any remark, or as in `Rack #,Node`
_COPY = re.compile(r"[ ._]?\d+$")  # as spreadsheets tell apart two columns of one heading
_REMARK = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #REF!
_TOTAL = re.compile(
    r"[\s,;|\"*]*(((grand |sub)?totals?|(sum|count)(?=.*\d))( nodes| hosts)?[:*\"]*([\s,;|].*)?"
    r"|\(\d+ rows?\)[\s,;|]*)",
    re.IGNORECASE,
)
_NAME_LIKE = re.compile(r"(^|[\s,;|])[a-z][\w.-]*[\d\]]", re.IGNORECASE)


def is_heading(cell: str) -> bool:
    return any(kind.fullmatch(cell) for kind in _HEADINGS)


def without_remark(text: str) -> str:
    return _REMARK.sub("", text)


def is_total(line: str) -> bool:
    """Not if there is anything in it that could be a name."""
    return bool(_TOTAL.fullmatch(line)) and not _NAME_LIKE.search(line)


def stem(name: str) -> str:
    """What the names of one series have in common."""
    return re.split(r"[^a-z]", name.strip(QUOTES).lower(), maxsplit=1)[0]


@dataclass(frozen=True)
class Table:
    titles: Sequence[Line]  # above the heading
    heading: Line
    rows: Sequence[Line]

    @property
    def delimiter(self) -> str:
        return next((each for each in "\t;,|" if each in self.heading[1].strip()), "")

    def names(self) -> Iterator[Line]:
        """Raises ValueError."""
        heads, rows = self._split()
        if len(heads) == 1:
            yield from ((number, without_remark(line)) for number, line in self.rows)
            return
        rows = [(number, cells) for number, cells in rows if not _repeats(cells, heads)]
        columns = _columns(heads, [cells for _, cells in rows])
        for number, cells in rows:
            # Between spaces, one more or one fewer puts every later cell under another heading.
            if len(cells) != len(heads) and not self.delimiter and any(columns):
                raise ValueError(f"line {number} does not fit the headings. Save the table as CSV")
            named = [without_remark(cells[n]) for n in columns if n < len(cells)]
            if not any(cell.strip() for cell in named):
                raise ValueError(f"line {number} has nothing under '{heads[columns[0]]}'")
            if any(cells[len(heads) :]) and self.delimiter and any(columns):
                raise ValueError(f"line {number} has more cells than there are headings")
            yield from ((number, cell) for cell in named)
        _refuse_names_beside(rows, columns)

    def _split(self) -> tuple[list[str], list[tuple[int, list[str]]]]:
        lines = [line for _, line in (self.heading, *self.rows)]
        if self.delimiter:
            heads, *rows = (_cells(line, self.delimiter) for line in lines)
        else:
            lines[1:] = map(without_remark, lines[1:])
            heads, *rows = (_cells(line, "") for line in lines)
            # A heading may have a space in it, if all columns have two between them.
            if not _has_heading(heads) or (len(heads) > 1 and {*map(len, rows)} != {len(heads)}):
                heads, *rows = ([cell.strip(QUOTES) for cell in line.split()] for line in lines)
        return heads, [(number, cells) for (number, _), cells in zip(self.rows, rows, strict=True)]

    @property
    def is_regular(self) -> bool:
        heads, rows = self._split()
        fits = {len(cells) for _, cells in rows} == {len(heads)}
        return fits and len(heads) > 1 and all(len({*map(stem, cells)}) > 1 for _, cells in rows)

    @property
    def has_heading(self) -> bool:
        line = self.heading[1]
        if self.delimiter:
            return _has_heading(_cells(line, self.delimiter))
        return _has_heading(_cells(line, "")) or _has_heading(line.split())


def find(lines: Sequence[Line]) -> Table | None:
    """Among lines that are not blank. Of several lines of headings, the last counts."""
    content = [line for line in lines if without_remark(line[1]).strip()]
    found = _numbered(lines)
    for at, (number, text) in enumerate(content[: _MOST_TITLE_LINES + 1]):
        if found and re.search(r"\d", text):
            break
        heading = text if _DELIMITED.match(text) else without_remark(text)
        table = Table(content[:at], (number, heading), content[at + 1 :])
        if table.has_heading and (not found or table.delimiter == found.delimiter != ""):
            found = table
    return found or _commented(lines, content)


def _numbered(lines: Sequence[Line]) -> Table | None:
    """A first column that is headed `#` makes no remark of the heading, nor of a row `#1`."""
    for at, line in enumerate(lines[: _MOST_TITLE_LINES + 1]):
        if re.match(r"#[\t;,|]", line[1]) and Table((), line, ()).has_heading:
            rows = [row for row in lines[at + 1 :] if not re.match(r"\s*#(?![\d,;])", row[1])]
            return Table(
                [each for each in lines[:at] if without_remark(each[1]).strip()], line, rows
            )
    return None


def _commented(lines: Sequence[Line], content: Sequence[Line]) -> Table | None:
    """A heading such as `# node,rack`, unless the words below it are all names of one series."""
    if not content or not (at := lines.index(content[0])):
        return None
    number, remark = lines[at - 1]
    for heading in (remark.lstrip("# "), remark):
        table = Table((), (number, heading), content)
        if table.has_heading and table.is_regular:
            return table
    return None


def _has_heading(cells: Sequence[str]) -> bool:
    return any(is_heading(cell.strip(QUOTES)) for cell in cells)


def _repeats(cells: Sequence[str], heads: Sequence[str]) -> bool:
    """As where two exports are joined."""
    return len(cells) == len(heads) and [*map(str.lower, cells)] == [*map(str.lower, heads)]


def _columns(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    """Several, where tables lie side by side."""
    headed = [n for n, head in enumerate(heads) if is_heading(_COPY.sub("", head))]
    if len(headed) > _MOST_SIDE_BY_SIDE:
        raise ValueError(f"it has more than {_MOST_SIDE_BY_SIDE} columns of names")
    values = {n: [cells[n] for cells in rows if n < len(cells)] for n in headed}
    # Under NODES, sinfo has a count.
    usable = [n for n in headed if not "".join(values[n]).isdigit()]
    for kind in _HEADINGS:
        if named := [n for n in usable if kind.fullmatch(heads[n])]:
            first = named[0]
            alike = [n for n in usable if _COPY.sub("", heads[n]).lower() == heads[first].lower()]
            for other in (n for n in named if n not in alike):
                if not _short(values[other]) <= _short(values[first]):
                    raise ValueError(
                        f"both '{heads[first]}' and '{heads[other]}' could hold the names. Give "
                        "one of them another heading"
                    )
            return alike
    raise ValueError("it counts nodes, and does not name them")


def _refuse_names_beside(rows: Sequence[tuple[int, list[str]]], columns: Sequence[int]) -> None:
    """Another column may name a node again, but one that only it names would be lost."""
    names = {cells[n].lower() for _, cells in rows for n in columns if n < len(cells)}
    # Not of one letter and a number, which a rack's or a slot's label may be too.
    shapes = {re.sub(r"\d+", "0", name) for name in names if re.match(r"[a-z]\D+\d", name)}
    for number, cells in rows:
        for cell in map(str.lower, cells):
            if cell not in names and re.sub(r"\d+", "0", cell) in shapes:
                raise ValueError(
                    f"line {number}: '{one_line(cell, 80)}' looks like a name, and is in another "
                    "column. Give that column the same heading, or remove it"
                )


def _short(names: Sequence[str]) -> set[str]:
    return {without_domain(name.lower()) for name in names if name}


def _cells(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return [cell.strip(QUOTES) for cell in re.split(r"\s{2,}", line.strip())]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
    except csv.Error as error:
        raise ValueError(f"it cannot be read as a table: {error}") from None
    return [cell.strip().strip(QUOTES + "*") for cell in cells]

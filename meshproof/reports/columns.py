"""A table as plain lines. It is padded by hand, since rich would wrap at 80 columns in a CI log."""

from collections.abc import Collection, Iterator, Sequence

from rich.cells import cell_len

from meshproof.core.text import one_line


def aligned(rows: Sequence[Sequence[object]], to_the_right: Collection[int] = ()) -> Iterator[str]:
    """`to_the_right` are the numbers of the columns that are so aligned."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return gap + cell if column in to_the_right else cell + gap

    return ("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells)

"""What the `--out` folder has to know of a report."""

from collections.abc import Callable
from dataclasses import dataclass

from meshproof.core.results import Results


@dataclass(frozen=True)
class Report:
    """One file in `--out`.

    `signature` is a regular expression for the start of the file. A file of the same name that
    does not match is the user's, and is neither removed nor overwritten. A fleet's lists of nodes
    have no room for a signature, so the results.json beside them says whether they are ours.
    """

    file_name: str
    render: Callable[[Results], str]
    signature: bytes | None
    applies_to: Callable[[Results], bool] = lambda _: True

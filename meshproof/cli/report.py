from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from meshproof.cli.options import AsJson
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.store import loading
from meshproof.store.folder import Folder


def command(
    source: Annotated[
        list[str],
        typer.Argument(help="A results.json, saved logs (files or a folder), or - for stdin."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", envvar="MESHPROOF_OUT", help="Where the reports go.")
    ] = Path("results"),
    as_json: AsJson = False,
) -> None:
    """Write the reports again from what a run left, and exit as the run did."""
    results = loading.read(source)
    folder = Folder(out, REPORTS)
    clear = partial(folder.clear, logs_too=False, for_fleet=results.of_fleet)
    clear(unless_it_holds=map(Path, source))  # a refusal must not cost the source
    clear()
    folder.write(results)
    Terminal(as_json=as_json).conclude(results, folder.path)
    raise typer.Exit(results.exit_code)

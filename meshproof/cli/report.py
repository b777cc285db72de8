import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from meshproof.cli.node_evidence import write_evidence
from meshproof.cli.options import AsJson
from meshproof.core.errors import UsageError
from meshproof.core.paths import at_home
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.run.metrics_push import check_url, push_metrics
from meshproof.store import loading, results_file
from meshproof.store.folder import Folder


def command(
    source: Annotated[
        list[str],
        typer.Argument(help="A results.json, saved logs (files or a folder), or - for stdin."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", envvar="MESHPROOF_OUT", help="Where the reports go.")
    ] = Path("results"),
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Write only this node's evidence, for its vendor."),
    ] = None,
    push: Annotated[
        str | None,
        typer.Option("--push-metrics", metavar="URL", help="A Pushgateway that gets the metrics."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the reports again from what a run left, and exit as the run did."""
    check_url(push)
    if node is not None:
        if push:
            raise UsageError("--node writes no metrics. Give --push-metrics without it.")
        results = loading.read(source)
        write_evidence(results, source, node, out, as_json)
        raise typer.Exit(results.exit_code)
    try:
        results = loading.read(source)
    except UsageError:
        _remove_old_reports(out, source)
        raise
    # A results.json that is read from --out stays as it is, so that no full disk can cost it.
    own = at_home(out) / results_file.REPORT.file_name
    given = {os.path.realpath(path) for name in source for path in (name, Path(name, own.name))}
    in_place = own.is_file() and os.path.realpath(own) in given
    folder = Folder(out, [each for each in REPORTS if not in_place or each != results_file.REPORT])
    with folder.held():
        clear = partial(folder.clear, logs_too=False, for_fleet=results.has_node_lists)
        clear(unless_it_holds=map(Path, source))  # a refusal must not cost the source
        clear()
        folder.write(results)
        terminal = Terminal(as_json=as_json)
        push_metrics(results, push, terminal)
        terminal.conclude(results, folder.path)
    raise typer.Exit(results.exit_code)


def _remove_old_reports(out: Path, source: list[str]) -> None:
    """CI must not find an earlier pass. But a source that is not there may have meant those."""
    paths = [Path(name) for name in source if name != "-"]
    with contextlib.suppress(UsageError, OSError):
        if at_home(out).is_dir() and all(path.exists() for path in paths):
            Folder(out, REPORTS).clear_alone(paths, logs_too=False)

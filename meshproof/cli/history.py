import json
import sys
from typing import Annotated

import typer

from meshproof.cli.options import AsJson, SettingsCommand
from meshproof.config.settings import Settings
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.serialization import to_data
from meshproof.core.text import counted, one_line, some_of
from meshproof.store.folder import Folder


def _command(
    settings: Settings,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]", help="Show this node alone, with each of its runs."),
    ] = None,
    add: Annotated[
        bool,
        typer.Option("--add", help="The arguments are results.json files or folders to take in."),
    ] = False,
    forget: Annotated[
        bool,
        typer.Option(
            "--forget", help="Drop these nodes' verdicts and open failures, with no test."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show when each node was tested and how it did, and write a page with plots."""
    from meshproof.reports.history import page, table  # or every command would load them
    from meshproof.store.history import History

    path, names = settings.output.history, names or []
    if path is None:
        raise UsageError("name the file that the runs were given, with --history FILE.")
    if (add and forget) or ((add or forget) and not names):
        raise UsageError("give either --add and results, or --forget and nodes.")
    if names[1:] and not (add or forget):
        raise UsageError("give one node at most. To take in results, give --add too.")
    history, node = History(path), None if add or forget or not names else names[0]
    if forget:
        history.forget(names)
        _tell(f"forgot {some_of(names)}")
    if add:
        new = history.add_stored(names)
        _tell(f"added {counted(new, 'run')}" + f"; {len(names) - new} known" * (new < len(names)))
    overview, trends = history.summary(node)
    print(json.dumps(to_data(overview), indent=1) if as_json else "\n".join(table.lines(overview)))
    try:
        folder = Folder(settings.output.out, ())
        written = folder.put(page.FILE_NAME, page.SIGNATURE, page.render(overview, trends, node))
    except (UsageError, LaunchError) as error:
        if "out" in settings.output.given:
            raise
        _tell(f"warning: no page was written: {error}")  # a read-only folder still gets its table
    else:
        _tell(f"plots: {written}")


def _tell(text: str) -> None:
    sys.stdout.flush()
    print(one_line(text), file=sys.stderr)


command = SettingsCommand(_command, lambda name, _: name in ("history", "out"), False, {})

import json
from typing import Annotated

import typer

from meshproof.analysis.baseline import verdict_of
from meshproof.analysis.compare import compare
from meshproof.cli.options import AsJson, takes_only
from meshproof.config.settings import Settings
from meshproof.core.serialization import to_data
from meshproof.reports import comparison
from meshproof.store import loading


@takes_only("band")
def command(
    settings: Settings,
    old: Annotated[str, typer.Argument(help="The earlier run: its results.json, or its folder.")],
    new: Annotated[str, typer.Argument(help="The later run.")],
    as_json: AsJson = False,
) -> None:
    """Say what changed between two runs. Exits 1 on a regression, 3 if they cannot be compared."""
    before, after = loading.read([old]), loading.read([new])
    compared = compare(before, after, settings.cases.band)
    verdict = verdict_of(compared)
    if as_json:
        print(
            json.dumps({"verdict": verdict.value, "run": after.run, **to_data(compared)}, indent=1)
        )
    else:
        comparison.conclude(compared, after)
    raise typer.Exit(verdict.exit_code)

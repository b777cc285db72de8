import contextlib

import typer

from meshproof.cli.options import takes_settings
from meshproof.report import selftest
from meshproof.report.folder import Folder
from meshproof.run import run
from meshproof.settings import Settings


# Cases fail here on purpose, and burn-in is the profile that has every check.
@takes_settings(without=("fail_fast", "repeat", "duration"), selftest=True, profile="burn-in")
def command(settings: Settings) -> None:
    """Plant faults under the checks, and show that each is caught."""
    with contextlib.closing(selftest.SelftestTerminal()) as terminal:
        results = run(settings, terminal)
    Folder(settings.out).write_file(selftest.FILE, selftest.render(results))
    raise typer.Exit(results.exit_code)

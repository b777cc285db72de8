import contextlib

import typer

from meshproof.cli.options import takes_settings
from meshproof.config.settings import Settings
from meshproof.reports.selftest_terminal import SelftestTerminal
from meshproof.run.execution import run


# Cases fail here on purpose, and burn-in is the profile that has every check.
@takes_settings(
    without=(
        *("fail_fast", "repeat", "duration", "expect", "baseline", "band", "waivers"),
        *("detach", "history"),
    ),
    starts_a_run=True,
    selftest=True,
    profile="burn-in",
)
def command(settings: Settings) -> None:
    """Inject faults under the checks, and show that each is caught."""
    with contextlib.closing(SelftestTerminal()) as terminal:
        raise typer.Exit(run(settings, terminal).exit_code)

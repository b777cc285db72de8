import json
from collections.abc import Sequence
from dataclasses import asdict, replace

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from meshproof.cli.options import AsJson, takes_settings
from meshproof.config.settings import Settings
from meshproof.core.redaction import Redactor
from meshproof.core.results import Verdict
from meshproof.core.text import one_line
from meshproof.launchers.interface import CLUSTER_DEFAULT, Finding, Launcher, State
from meshproof.launchers.registry import offering
from meshproof.run.execution import run_name

_STYLES = {"ok": "green", "warning": "yellow", "unknown": "yellow", "blocked": "bold red"}
_UNWRAPPED = 10_000  # in a file or a CI log, so that each finding can be searched for


@takes_settings(on=CLUSTER_DEFAULT)
def command(settings: Settings, as_json: AsJson = False) -> None:
    """Say whether a run with these options can start, and what is in the way. Exits 3 if not."""
    launcher = offering(Launcher.preflight, settings.world.on, "there is no preflight")
    hide = Redactor(settings.world.environment).text
    findings = [
        replace(finding, text=one_line(hide(finding.text)), fix=one_line(finding.fix))
        for finding in launcher.preflight(settings, run_name(settings.output))
    ]
    ready = not _named(findings, State.BLOCKED)
    if as_json:
        print(json.dumps({"ready": ready, "findings": [*map(asdict, findings)]}, indent=2))
    else:
        _show(findings, launcher.unchecked)
    raise typer.Exit(0 if ready else Verdict.INCOMPLETE.exit_code)


def _named(findings: list[Finding], state: State) -> str:
    return ", ".join(finding.check for finding in findings if finding.state is state)


def _show(findings: list[Finding], unchecked: Sequence[str]) -> None:
    table = Table("check", "result", box=None, pad_edge=False)
    table.add_column("finding", overflow="fold")
    for finding in findings:
        text = Text(finding.text)
        text.append(f"\nfix: {finding.fix}" if finding.fix else "", "bold")
        table.add_row(finding.check, Text(finding.state.value, _STYLES[finding.state.value]), text)
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    for line in console.render_lines(table, pad=False):
        shown = Text.assemble(*((part.text, part.style or "") for part in line))
        shown.rstrip()
        console.print(shown)
    if blocked := _named(findings, State.BLOCKED):
        console.print(Text.assemble("\n", ("BLOCKED", "bold red"), f" by {blocked}"))
    else:
        left = ", ".join(filter(None, [_named(findings, State.UNKNOWN), *unchecked]))
        console.print(
            Text.assemble("\n", ("READY", "bold green"), left and f" not checked: {left}")
        )

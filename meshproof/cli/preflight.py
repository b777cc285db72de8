import json
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from meshproof.cli.options import AsJson, require_cluster, takes_settings
from meshproof.config.settings import Settings
from meshproof.core.redaction import Redactor
from meshproof.core.results import Verdict
from meshproof.core.text import one_line
from meshproof.run.execution import new_run_name

if TYPE_CHECKING:  # the Kubernetes client is slow to load
    from meshproof.launchers.kubernetes.findings import Finding

_STYLES = {"ok": "green", "warning": "yellow", "unknown": "yellow", "blocked": "bold red"}
_UNWRAPPED = 10_000  # in a file or a CI log, so that each finding can be searched for


@takes_settings(on="k8s")
def command(settings: Settings, as_json: AsJson = False) -> None:
    """Say whether a run with these options can start, and what is in the way. Exits 3 if not."""
    require_cluster(settings, "only --on k8s has a preflight.")
    from meshproof.launchers.kubernetes import kinds, preflight, survey
    from meshproof.launchers.kubernetes.cluster import Cluster
    from meshproof.launchers.kubernetes.pod import Request

    filled = {"image": settings.image or preflight.NO_IMAGE, "skip_preflight": False}
    request = Request.of(settings.model_copy(update=filled), settings.name or new_run_name())
    kinds.manifests(request)  # a patch that does not fit is wrong usage
    cluster = Cluster(settings.context, settings.namespace)
    hide = Redactor(settings.environment).text
    findings = [
        replace(finding, text=one_line(hide(finding.text)), fix=one_line(finding.fix))
        for finding in preflight.examine(cluster, survey.take(cluster, request))
    ]
    ready = not _named(findings, "blocked")
    if as_json:
        print(json.dumps({"ready": ready, "findings": [*map(asdict, findings)]}, indent=2))
    else:
        _show(findings)
    raise typer.Exit(0 if ready else Verdict.INCOMPLETE.exit_code)


def _named(findings: "list[Finding]", state: str) -> str:
    return ", ".join(finding.check for finding in findings if finding.state.value == state)


def _show(findings: "list[Finding]") -> None:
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
    if blocked := _named(findings, "blocked"):
        console.print(Text.assemble("\n", ("BLOCKED", "bold red"), f" by {blocked}"))
    else:
        left = filter(None, [_named(findings, "unknown"), "whether the image can be pulled"])
        ready = ("READY", "bold green")
        console.print(Text.assemble("\n", ready, f" not checked: {', '.join(left)}"))

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from meshproof.cli.options import require_cluster, takes_settings
from meshproof.redaction import Redactor
from meshproof.results import Verdict
from meshproof.run import new_run_name
from meshproof.settings import Settings
from meshproof.text import one_line

_STYLES = {"ok": "green", "warning": "yellow", "unknown": "yellow", "blocked": "bold red"}
_UNWRAPPED = 10_000  # in a file or a CI log, so that each finding can be searched for


@takes_settings(on="k8s")
def command(settings: Settings) -> None:
    """Say whether a run with these options can start, and what is in the way. Exits 3 if not."""
    require_cluster(settings, "only --on k8s has a preflight.")
    from meshproof.launch.kubernetes import kinds, preflight, survey
    from meshproof.launch.kubernetes.cluster import Cluster
    from meshproof.launch.kubernetes.findings import State
    from meshproof.launch.kubernetes.pod import Request

    filled = {"image": settings.image or preflight.NO_IMAGE, "skip_preflight": False}
    request = Request.of(settings.model_copy(update=filled), settings.name or new_run_name())
    kinds.manifests(request)  # a patch that does not fit is wrong usage
    cluster = Cluster(settings.context, settings.namespace)
    findings = list(preflight.examine(cluster, survey.take(cluster, request)))

    hide = Redactor(settings.environment).text
    table = Table("check", "result", box=None, pad_edge=False)
    table.add_column("finding", overflow="fold")
    for finding in findings:
        text = Text(one_line(hide(finding.text)))
        text.append(f"\nfix: {one_line(finding.fix)}" if finding.fix else "", "bold")
        table.add_row(finding.check, Text(finding.state.value, _STYLES[finding.state.value]), text)
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    for line in console.render_lines(table, pad=False):
        shown = Text.assemble(*((part.text, part.style or "") for part in line))
        shown.rstrip()
        console.print(shown)

    def named(state: State) -> str:
        return ", ".join(finding.check for finding in findings if finding.state is state)

    if blocked := named(State.BLOCKED):
        console.print(Text.assemble("\n", ("BLOCKED", "bold red"), f" by {blocked}"))
        raise typer.Exit(Verdict.INCOMPLETE.exit_code)
    unchecked = ", ".join(filter(None, [named(State.UNKNOWN), "whether the image can be pulled"]))
    console.print(Text.assemble("\n", ("READY", "bold green"), f" not checked: {unchecked}"))

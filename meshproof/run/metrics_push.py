"""The last step of a command that was given `--push-metrics`."""

from meshproof.config import pushgateway
from meshproof.core.errors import UsageError
from meshproof.core.results import Results
from meshproof.reports.terminal import Terminal
from meshproof.run.interrupts import Interrupted, Interrupts


def check_url(url: str | None) -> None:
    """For a command that has no `Settings`, which would have checked it. Raises UsageError."""
    try:
        if url is not None:
            pushgateway.parse(url)
    except ValueError as error:
        raise UsageError(f"--push-metrics: {error}") from None


def push_metrics(results: Results, url: str | None, terminal: Terminal) -> None:
    """A push that fails is a warning, since it says nothing of the nodes."""
    if not url:
        return
    from meshproof.reports.pushgateway import PushFailed, push  # or every command would load it

    gateway = pushgateway.parse(url)
    try:
        # An interrupted run still pushes what it found, unless another signal comes.
        with Interrupts() as interrupts, interrupts.allowed():
            push(results, gateway)
    except (PushFailed, Interrupted) as error:
        why = str(error) if isinstance(error, PushFailed) else "interrupted"
        terminal.warn(
            f"the push of the metrics to {gateway.address} failed: {why}. The verdict stands. "
            "To try again, give results.json to `meshproof report` with --push-metrics."
        )
    else:
        terminal.progress(f"the metrics were pushed to {gateway.address}")

"""Reads the earlier results that `--baseline` names."""

from pathlib import Path

from meshproof.analysis.compare import why_unfinished
from meshproof.core.errors import UsageError
from meshproof.core.results import Results
from meshproof.store import loading


def load_baseline(path: Path | None) -> Results | None:
    """Call it before `--out` is cleared, since the file may lie there. Raises UsageError."""
    if path is None:
        return None
    baseline = loading.named_by("--baseline", path)
    if why := "is a selftest" if baseline.selftest else why_unfinished(baseline):
        raise UsageError(f"--baseline {path} {why}. Give the results of a run that finished.")
    return baseline

"""Paths as users type them."""

from pathlib import Path


def at_home(path: Path | str) -> Path:
    """With `~` spelled out. An unknown `~name` stays as it is, as it does in a shell."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)

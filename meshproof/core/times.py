"""Times as results and the history store them: ISO 8601, in UTC, to the second."""

from datetime import datetime, timezone


def stamp(seconds: float) -> str:
    """From Unix time. Empty for one that no calendar has."""
    try:
        return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
    except (OverflowError, OSError, ValueError):
        return ""


def day(seconds: float) -> str:
    """As a waiver's `expires` has it."""
    return stamp(seconds)[:10]


def unix_time(stamp: str) -> float:
    """0 for a text that is no time."""
    try:
        time = datetime.fromisoformat(stamp)
    except ValueError:
        return 0.0
    return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
